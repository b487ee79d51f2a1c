"""Lung cancer subtyping, from a sheet of labelled cases to a validated model and a diagnosis. For research use only.

`sheet`, `tile`, `embed`, `train`, `evaluate`, `score`, `compare`, `adapt`, `calibrate`, `diagnose` and `export` are the
commands of those names, and write the same files. `Slide`, `encode` and `read_features` give their first steps as NumPy
arrays. A `Recipe` sets the method.
"""

from . import _native
from ._arrays import Slide, Tiles, encode, read_coords, read_features, read_weights
from ._jobs import adapt, calibrate, compare, diagnose, embed, evaluate, export, inspect, score, sheet, tile, train
from ._native import Error
from ._results import Assessment, CasesFailed, Diagnosis, Embedded, Results, Sheet, Tiled
from ._settings import Machine, Recipe, Slurm

__version__ = _native.VERSION
__all__ = [
    "Assessment",
    "CasesFailed",
    "Diagnosis",
    "Embedded",
    "Error",
    "Machine",
    "Recipe",
    "Results",
    "Sheet",
    "Slide",
    "Slurm",
    "Tiled",
    "Tiles",
    "adapt",
    "calibrate",
    "compare",
    "diagnose",
    "embed",
    "encode",
    "evaluate",
    "export",
    "inspect",
    "read_coords",
    "read_features",
    "read_weights",
    "score",
    "sheet",
    "tile",
    "train",
]
