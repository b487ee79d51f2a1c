"""The commands as functions. Each keyword is the option of the same name."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from ._results import Assessment, Case, CasesFailed, Diagnosis, Embedded, Results, Sheet, Tiled
from ._settings import PROGRAM, Machine, PathLike, Recipe, Setting, Slurm, as_recipe, as_search, session

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Inputs: TypeAlias = PathLike | Iterable[PathLike]
Assessed: TypeAlias = tuple[str, Path, list[str]]


def inspect(path: PathLike, *, slide_mpp: float | None = None) -> dict[str, Any]:
    """What is in a slide, a sheet, a feature file or a model."""
    found: dict[str, Any] = json.loads(session({}).inspect(path, slide_mpp))
    return found


def tile(
    inputs: Inputs,
    output: PathLike,
    recipe: Recipe | PathLike | None = None,
    *,
    annotations: PathLike | None = None,
    images: bool = False,
    slide_mpp: float | None = None,
    seed_point: Iterable[float] | None = None,
    seed: PathLike | None = None,
    seed_name: str | None = None,
    series: str | int | None = None,
    **machine: Unpack[Machine],
) -> Results[Tiled]:
    """Writes the positions of each slide's tissue tiles, and a picture of what was kept and why."""
    return _batch(session(machine).tile(_arguments(locals())), lambda found, path: Tiled(path=path, **found))


def embed(
    inputs: Inputs,
    output: PathLike,
    recipe: Recipe | PathLike | None = None,
    *,
    layout: str = "trident",
    coords: PathLike | None = None,
    slide_mpp: float | None = None,
    seed_point: Iterable[float] | None = None,
    seed: PathLike | None = None,
    seed_name: str | None = None,
    series: str | int | None = None,
    slurm: Slurm | None = None,
    **machine: Unpack[Machine],
) -> Results[Embedded]:
    """Writes the features of each slide's tissue tiles."""
    return _batch(session(machine).embed(_arguments(locals())), lambda found, path: Embedded(path=path, **found))


def train(
    sheet: PathLike,
    output: PathLike,
    recipe: Recipe | PathLike = "biopsy",
    *,
    label: str | Sequence[str] = (),
    value: str | Sequence[str] = (),
    survival: str | tuple[str, str] | None = None,
    splits: PathLike | None = None,
    init: PathLike | None = None,
    search: Mapping[str, Iterable[Setting]] | None = None,
    clinical: PathLike | None = None,
    by: str | Sequence[str] = (),
    one_patient_per_row: bool = False,
    overwrite: bool = False,
    slide_mpp: float | None = None,
    slurm: Slurm | None = None,
    **machine: Unpack[Machine],
) -> Assessment:
    """Trains a model on a sheet of labelled cases, and validates it by patient.

    `label`, `value` and `survival` name other columns to predict. `survival` is the time's and the event's.
    """
    arguments = _arguments(locals()) | {"search": as_search(search or {})}
    arguments["survival"] = [] if survival is None else [survival if isinstance(survival, str) else ",".join(survival)]
    return _with_targets(*session(machine).train(arguments))


def evaluate(
    model: PathLike,
    sheet: PathLike,
    output: PathLike,
    *,
    clinical: PathLike | None = None,
    by: str | Sequence[str] = (),
    encoder: PathLike | None = None,
    slide_mpp: float | None = None,
    **machine: Unpack[Machine],
) -> Assessment:
    """Tests a model on labelled cases that it has never seen."""
    return _with_targets(*session(machine).evaluate(_arguments(locals())))


def score(
    table: PathLike, output: PathLike, recipe: Recipe | PathLike | None = None, *, by: str | Sequence[str] = ()
) -> Assessment:
    """Gives the metrics and the report for any table of labels and predictions."""
    given = _arguments({"table": table, "output": output, "by": by})
    given["recipe"] = None if recipe is None else as_recipe(recipe)
    return _assessment(*session({}).score(given))


def compare(runs: Iterable[PathLike], output: PathLike) -> Assessment:
    """Compares runs on the cases that they share. The result's `metrics` is `comparison.json`."""
    report = session({}).compare(_arguments({"runs": runs, "output": output}))
    return _assessment(report.with_name("comparison.json").read_text(encoding="utf-8"), report, [])


def sheet(
    folder: PathLike,
    output: PathLike,
    *,
    table: PathLike | None = None,
    patient: str | None = None,
    overwrite: bool = False,
) -> Sheet:
    """Writes a sheet for the slides, scans or feature files in a folder."""
    given = dict(locals())
    labels, failures = session({}).sheet(given)
    _log(failures)
    return Sheet(Path(output), dict(labels), failures)


def adapt(
    model: PathLike,
    sheet: PathLike,
    output: PathLike,
    *,
    clinical: PathLike | None = None,
    by: str | Sequence[str] = (),
    encoder: PathLike | None = None,
    one_patient_per_row: bool = False,
    overwrite: bool = False,
    slide_mpp: float | None = None,
    **machine: Unpack[Machine],
) -> Assessment:
    """Fits a model to a new lab from a few of its labelled cases, and validates that by patient."""
    return _assessment(*session(machine).adapt(_arguments(locals())))


def calibrate(
    model: PathLike,
    output: PathLike,
    *,
    error_rate: float | None = None,
    confidence: float | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Copies a model with another error rate or confidence, or makes it a screen. Describes it as `inspect` does."""
    given = dict(locals())
    found: dict[str, Any] = json.loads(session({}).calibrate(given))
    return found


def export(
    source: PathLike,
    output: PathLike,
    *,
    recipe: Recipe | PathLike | None = None,
    encoder: PathLike | None = None,
    portable: bool = False,
    overwrite: bool = False,
    **machine: Unpack[Machine],
) -> str:
    """Writes an encoder or a trained model as an ONNX file. Says what that takes and gives."""
    given = dict(locals())
    given["source"] = os.fspath(source)
    given["recipe"] = None if recipe is None else as_recipe(recipe)
    given["encoder"] = None if encoder is None else os.fspath(encoder)
    return session(machine).export(given)


def diagnose(
    model: PathLike,
    inputs: Inputs | Mapping[str, ArrayLike],
    output: PathLike | None = None,
    *,
    markers: Mapping[str, float | str] | None = None,
    clinical: PathLike | None = None,
    then: PathLike | None = None,
    specimen: str | None = None,
    budget: float | None = None,
    layer: str | None = None,
    encoder: PathLike | None = None,
    slide_mpp: float | None = None,
    seed_point: Iterable[float] | None = None,
    seed: PathLike | None = None,
    seed_name: str | None = None,
    series: str | int | None = None,
    **machine: Unpack[Machine],
) -> Results[Diagnosis]:
    """Diagnoses new cases. `inputs` may also map each case's id to its tiles × features. `budget` is in seconds."""
    given = dict(locals())
    given["markers"] = [f"{name}={value}" for name, value in (markers or {}).items()]
    if budget is not None:
        if not 1 <= budget <= 86_400:
            raise ValueError(f"budget must be from 1 s to 24 h, not {budget} s")
        given["budget"] = timedelta(seconds=budget)
    with TemporaryDirectory() as folder:
        if isinstance(inputs, Mapping):
            given["inputs"] = [_save(Path(folder), case, features) for case, features in inputs.items()]
        return _batch(session(machine).diagnose(_arguments(given)), _diagnosis)


def _save(folder: Path, case: str, features: ArrayLike) -> Path:
    import numpy as np

    path = folder / f"{case}.npy"
    if path.name != f"{case}.npy" or path.exists():
        raise ValueError(f"a case's id names its files, which {case!r} cannot")
    np.save(path, np.asarray(features, np.float32))
    return path


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A function's arguments in the one form that the native part reads."""

    def listed(value: Any) -> list[str]:
        return [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value)]

    forms: dict[str, Callable[[Any], Any]] = {
        "inputs": listed,
        "by": listed,
        "runs": listed,
        "label": listed,
        "value": listed,
        "recipe": as_recipe,
        "encoder": os.fspath,
        "seed_point": lambda point: ",".join(str(float(axis)) for axis in point),
        "series": str,
        "slurm": lambda slurm: (PROGRAM, listed(slurm.sbatch), slurm.tasks),
    }
    if given.get("recipe", "") is None:
        given["recipe"] = "biopsy" if given["seed_point"] is None and given["seed"] is None else "ct"
    given = given | {name: form(given[name]) for name, form in forms.items() if given.get(name) is not None}
    if given.get("inputs") == []:
        raise ValueError("inputs is empty. Give files, folders or sheets")
    return given


def _batch(
    outcome: tuple[list[tuple[str, Path | None]], list[str]], make: Callable[[dict[str, Any], Any], Case]
) -> Results[Case]:
    described, failures = outcome
    results = Results(make(json.loads(text), path) for text, path in described)
    if failures:
        raise CasesFailed(failures, results)
    return results


def _diagnosis(found: dict[str, Any], report: Path | None) -> Diagnosis:
    names = ("case", "status", "call", "probabilities", "explanation", "notes", "synthetic_model")
    main = {name: found[name] for name in names}
    return Diagnosis(report=report, details=found, estimate=found.get("estimate"), **main)


def _log(failures: list[str]) -> None:
    for failure in failures:
        logging.getLogger("lungscope").error("%s", failure)


def _assessment(metrics: str, report: Path, failures: list[str]) -> Assessment:
    _log(failures)
    return Assessment(report.parent, report, json.loads(metrics), failures)


def _with_targets(whole: Assessed, targets: list[tuple[str, Assessed]]) -> Assessment:
    each = {name: _assessment(*assessed) for name, assessed in targets}
    result = _assessment(*whole)
    failures = dict.fromkeys(failure for part in [result, *each.values()] for failure in part.failures)
    return replace(result, failures=list(failures), targets=each)
