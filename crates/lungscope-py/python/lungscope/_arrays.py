"""Tiles and features as NumPy arrays. NumPy is imported on first use, so that jobs on files start quickly."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex, Unpack

from . import _display, _native
from ._settings import Machine, PathLike, Recipe, as_recipe, session

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


def _view(data: bytearray, kind: str, *shape: int) -> NDArray[Any]:
    import numpy as np

    return np.frombuffer(data, kind).reshape(shape)


class Tiles:
    """A slide's tissue tiles, as the encoder sees them. Each is read when it is asked for."""

    def __init__(self, native: _native.Tiles) -> None:
        self._native = native
        self.coords: NDArray[np.int64] = _view(native.corners(), "int64", -1, 2)
        """x and y of each tile's top left, in level-0 pixels."""

    def __len__(self) -> int:
        return len(self.coords)

    def __getitem__(self, tile: SupportsIndex) -> NDArray[np.uint8]:
        """Height × width × RGB."""
        side, place = self._native.side(), range(len(self))[operator.index(tile)]
        return _view(self._native.pixels(place), "uint8", side, side, 3)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        return (self[tile] for tile in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self)} tiles of {self._native.side()} px>"


class Slide:
    """A slide or a plain image. `mpp` replaces its scale, in µm/px."""

    def __init__(self, path: PathLike, mpp: float | None = None) -> None:
        self.path, self._mpp = Path(path), mpp
        self.info: dict[str, Any] = json.loads(session({"threads": 1}).inspect(path, mpp))
        """Its size, levels and scale, as `inspect` gives them."""
        if self.info["kind"] not in ("slide", "image"):
            raise _native.Error(f"{self.path}: is not a slide or an image ({self.info['kind']})")

    def tiles(self, recipe: Recipe | PathLike = "biopsy", **machine: Unpack[Machine]) -> Tiles:
        """Finds the tissue tiles that `embed` would encode."""
        return Tiles(session(machine).tiles(self.path, self._mpp, as_recipe(recipe)))

    def __fspath__(self) -> str:
        if self._mpp is not None:
            raise _native.Error(f"{self.path}: a job would not know this slide's mpp. Give its path, and slide_mpp")
        return str(self.path)

    def __repr__(self) -> str:
        return f"Slide({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return _display.table([self.path.name, ""], self.info.items())


def encode(tiles: ArrayLike, recipe: Recipe | PathLike = "biopsy", **machine: Unpack[Machine]) -> NDArray[np.float32]:
    """The features of `tiles`, which are uint8 and N × side × side × RGB, at the encoder's input size."""
    import numpy as np

    pixels = np.asarray(tiles)
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[2:] != (pixels.shape[1], 3):
        raise ValueError(f"tiles must be uint8 and N × side × side × 3, not {pixels.dtype} and {pixels.shape}")
    values, width = session(machine).encode(pixels.tobytes(), pixels.shape[1], as_recipe(recipe))
    return _view(values, "float32", -1, width)


def read_features(path: PathLike) -> NDArray[np.float32]:
    """Tiles × features, from any file that `train` reads."""
    values, width = _native.read_features(path)
    return _view(values, "float32", -1, width)


def read_coords(path: PathLike) -> NDArray[np.int64] | None:
    """x and y of each tile's top left in level-0 pixels, if the feature file says."""
    corners = _native.read_corners(path)
    return None if corners is None else _view(corners, "int64", -1, 2)


def read_weights(path: PathLike) -> NDArray[np.int64]:
    """How many of the slide's tiles each row of a feature file stands for. That is 1, except under `tiles.select`."""
    import numpy as np

    return np.array(_native.read_weights(path), np.int64)
