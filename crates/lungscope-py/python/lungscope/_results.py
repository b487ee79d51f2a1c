"""What jobs give back."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from . import _display, _native
from ._arrays import read_coords, read_features, read_weights

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Tiled:
    """One case that `tile` cut. `mpp` is the tiles' true scale, and `dropped` counts the others by reason."""

    case: str
    path: Path
    kept: int
    dropped: dict[str, int]
    mpp: float | None

    def _row(self) -> dict[str, object]:
        return {"Case": self.case, "Tiles": self.kept, "µm/px": self.mpp, "Left out": self.dropped}

    def _repr_html_(self) -> str:
        return Results([self])._repr_html_()


class Embedded(Tiled):
    """One case that `embed` encoded. Its arrays are read from `path` each time."""

    def features(self) -> NDArray[np.float32]:
        return read_features(self.path)

    def coords(self) -> NDArray[np.int64] | None:
        return read_coords(self.path)

    def weights(self) -> NDArray[np.int64]:
        return read_weights(self.path)


@dataclass(frozen=True)
class Diagnosis:
    """The answer for one case. `details` has all that `diagnose --json` prints."""

    case: str
    status: str
    call: str | None
    probabilities: dict[str, float]
    explanation: str = field(repr=False)
    notes: list[str]
    report: Path | None
    details: dict[str, Any] = field(repr=False)
    synthetic_model: bool = False
    estimate: dict[str, Any] | None = None

    def _row(self) -> dict[str, object]:
        notes = ["Model trained on synthetic data.", *self.notes] if self.synthetic_model else self.notes
        answer = self.estimate or {"Call": self.call, **self.probabilities}
        return {"Case": self.case, "Status": self.status, **answer, "Notes": notes}

    def _repr_html_(self) -> str:
        if self.report and self.report.exists():
            return _display.page(self.report)
        return _display.table([self.case, ""], [("Result", self.explanation), *list(self._row().items())[1:]])


Case = TypeVar("Case", bound=Tiled | Diagnosis)


class Results(list[Case]):
    """A list with one result for each case, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        rows = [case._row() for case in self]
        header = list(dict.fromkeys(name for row in rows for name in row))
        return _display.table(header, (map(row.get, header) for row in rows))


class CasesFailed(_native.Error):
    """Some cases failed, each with a message in `failures`. The rest were done, and are in `results`."""

    def __init__(self, failures: list[str], results: Results[Any]) -> None:
        super().__init__(failures, results)
        self.failures, self.results = failures, results

    def __str__(self) -> str:
        return "\n".join(self.failures)


@dataclass(frozen=True)
class Assessment:
    """What `train` or `evaluate` found. `metrics` is its `metrics.json`, and `failures` the cases in no metric.

    It stands for its folder wherever a path is wanted, so the result of `train` is a model.
    With several targets, `targets` has the result of each by its name.
    """

    folder: Path
    report: Path
    metrics: dict[str, Any] = field(repr=False)
    failures: list[str]
    targets: dict[str, Assessment] = field(default_factory=dict, repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        return _display.page(self.report)


@dataclass(frozen=True)
class Sheet:
    """What `sheet` wrote, with each label's number of cases. It stands for its file wherever a path is wanted."""

    path: Path
    labels: dict[str, int]
    failures: list[str]

    def __fspath__(self) -> str:
        return str(self.path)
