"""The method, and the machine that runs it."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypedDict

from . import _native

PathLike: TypeAlias = str | os.PathLike[str]
Setting: TypeAlias = bool | int | float | str | Sequence[str]

# Starts the command on a cluster's node, or to try a device.
# -P keeps a folder called lungscope from being taken for the package.
PROGRAM = [sys.executable, "-P", "-m", "lungscope"]

# ONNX Runtime reads this when it is loaded, by which time other threads may be reading the environment.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
_native.search_packages([folder for folder in sys.path if os.path.isabs(folder)])


class Recipe(_native.Recipe):
    """A built-in recipe or a TOML file, with `settings` such as `{"train.epochs": 20}` and another `encoder`."""

    def __new__(
        cls, name: PathLike = "biopsy", settings: Mapping[str, Setting] | None = None, encoder: PathLike | None = None
    ) -> Self:
        overrides = [f"{key}={_as_typed(value)}" for key, value in (settings or {}).items()]
        return super().__new__(cls, os.fspath(name), overrides, None if encoder is None else os.fspath(encoder))

    def __str__(self) -> str:
        return self.to_toml()


def _as_typed(value: Setting) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | tuple) else str(value)


def as_search(search: Mapping[str, Iterable[Setting]]) -> list[str]:
    """Each key with its values, as `--search` takes them."""
    return [f"{key}={','.join(map(_as_typed, values))}" for key, values in search.items()]


def as_recipe(recipe: Recipe | PathLike) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else Recipe(recipe)


@dataclass(frozen=True)
class Slurm:
    """Submits a job as arrays of at most `tasks` tasks. `sbatch` has options such as `"--mem=8G"`."""

    sbatch: Sequence[str] = ()
    tasks: int | None = None


class Machine(TypedDict, total=False):
    """Keywords that every job takes. All but `progress`, which shows a bar, are the command's options."""

    device: str
    precision: str
    threads: int | None
    cache: PathLike | None
    progress: bool


class _Listener:
    """Shows stages as bars, and logs notes."""

    def __init__(self, shows_bars: bool) -> None:
        self.shows_bars = shows_bars
        self.bar: Any = None
        self.noted: set[str] = set()

    def begin(self, stage: str, total: int) -> None:
        if self.shows_bars:
            # Importing it takes as long as a short job.
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {remaining} left{postfix}"
            self.bar = tqdm(desc=stage, total=total, leave=False, delay=0.5, bar_format=layout)

    def advance(self, units: int) -> None:
        if self.bar is not None:
            self.bar.update(units)

    def report(self, status: str) -> None:
        if self.bar is not None:
            self.bar.set_postfix_str(status, refresh=False)

    def end(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def note(self, message: str) -> None:
        if message not in self.noted:
            self.noted.add(message)
            logging.getLogger("lungscope").warning("%s", message)


def session(machine: Machine) -> _native.Session:
    if unknown := machine.keys() - Machine.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name: value for name, value in machine.items() if name != "progress" and value is not None}
    options = [f"--{name}={os.fspath(own) if isinstance(own, os.PathLike) else own}" for name, own in given.items()]
    return _native.Session(options, PROGRAM, _Listener(machine.get("progress", True)))
