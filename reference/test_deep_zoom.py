"""The viewer's tiles against OpenSlide's Deep Zoom generator, on a real slide."""

import io
import itertools

import numpy as np
import pytest
from deep_zoom import peer, served
from PIL import Image


@pytest.fixture
def tiles(data, tmp_path):
    """Our tiles and the generator's, finest level first. It stretches those at the edges, which are left out."""
    slide = data / "slides" / "cmu-1-small-region.svs"
    generator = peer(slide)
    found = []
    with served(slide, tmp_path) as fetch:
        for level, (columns, rows) in enumerate(generator.level_tiles):
            places = itertools.product(range(columns), range(rows))
            pairs = [(Image.open(io.BytesIO(fetch((level, at)))), generator.get_tile(level, at), at) for at in places]
            assert all(ours.size == generator.get_tile_dimensions(level, at) for ours, _, at in pairs)
            found.insert(0, [(ours, theirs) for ours, theirs, (x, y) in pairs if x + 1 < columns and y + 1 < rows])
    return found


def test_tiles_are_openslides_exactly_at_full_size_and_in_place_and_colour_below(tiles):
    assert [len(level) for level in tiles[:4]] == [108, 24, 6, 1]
    # The slide is RGB-coded without saying so, and libjpeg is what browsers decode with.
    assert all(np.array_equal(ours, theirs) for ours, theirs in tiles[0])
    for pair in itertools.chain(*tiles[1:]):
        ours, theirs = (np.asarray(one.convert("L"), float) for one in pair)
        misplaced = (np.roll(theirs, step, axis) for step in (-1, 1) for axis in (0, 1))
        assert all(np.abs(ours - theirs).mean() < np.abs(ours - other).mean() for other in misplaced)
        assert np.allclose(*(np.mean(one, axis=(0, 1)) for one in pair), atol=1.5)
