"""Stain normalisation of real lung tiles: Macenko against torchstain, Reinhard against NumPy."""

import json

import numpy as np
import pytest
from PIL import Image
from torchstain.numpy.normalizers import NumpyMacenkoNormalizer

CONES = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
AXES = np.diag(1 / np.sqrt([3, 6, 2])) @ np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]])
TARGET_MEAN = np.array([8.83, -0.1, 0.025])
TARGET_DEVIATION = np.array([0.47, 0.1, 0.018])


@pytest.fixture
def normalised(example, data, tmp_path):
    """Yields the tissue pixels of thirty images, before and after."""

    def run(method):
        paths = sorted(path for path in (data / "lc25000" / "images").rglob("*") if path.is_file())
        for path in paths[:: len(paths) // 30]:
            before = Image.open(path).convert("RGB")
            before.save(tmp_path / "in.png")
            report = json.loads(example("stain", tmp_path / "in.png", tmp_path / "out.png", method))
            assert not report["changes_nothing"], path
            before = np.asarray(before)
            after = np.asarray(Image.open(tmp_path / "out.png"))
            tissue = (before.min(axis=2) < 220) & (before.max(axis=2) > 20)
            yield before[tissue].astype(float), after[tissue].astype(float)

    return run


def test_macenko_matches_torchstain(normalised):
    for before, after in normalised("macenko"):
        # Pale pixels are judged by their mean density here, and by their palest channel in torchstain.
        stained = np.log(240 / (before + 1)).mean(axis=1) >= 0.15
        expected = NumpyMacenkoNormalizer().normalize(before[None, stained], beta=-1, stains=False)[0][0]
        # torchstain adds one before the logarithm, keeps it afterwards, and rounds down.
        difference = np.abs(after[stained] + 0.5 - expected)
        assert difference.mean() < 0.7 and difference.max() <= 2.5


def test_reinhard_matches_the_papers_formulas(normalised):
    for before, after in normalised("reinhard"):
        lab = np.log(np.maximum(before @ CONES.T, 1)) @ AXES.T
        lab = (lab - lab.mean(axis=0)) * np.minimum(TARGET_DEVIATION / lab.std(axis=0), 4) + TARGET_MEAN
        expected = (np.exp(lab @ AXES) @ np.linalg.inv(CONES).T).clip(0, 255)
        # The change fades out towards glass.
        difference = np.abs(after - expected)[before.min(axis=1) <= 200]
        assert difference.mean() < 0.4 and np.quantile(difference, 0.999) < 1.5
