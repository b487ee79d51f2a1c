"""The viewer's API on real scans: the choice of a series, and the mask against SimpleITK."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import numpy as np
import SimpleITK as sitk
from measure import RELEASE


@contextmanager
def served(*arguments):
    """Starts a server, and gives a way to ask its API."""
    with subprocess.Popen([RELEASE / "lungscope", "serve", *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()

            def ask(path, body=None):
                sent = None if body is None else json.dumps(body).encode()
                with build_opener(ProxyHandler({})).open(f"{address}api/{path}", sent) as response:
                    return json.load(response)

            yield ask
        finally:
            server.kill()


def test_a_folder_of_two_series_shows_the_one_that_is_chosen(data, tmp_path):
    sources = [data / "ct" / name for name in ("A0001", "LUNG1-002")]
    for source in sources:
        shutil.copytree(source, tmp_path / "both", dirs_exist_ok=True)
    with served(tmp_path) as ask:
        case = ask("cases/lungscope-results%2Fboth")
        assert case["scan"] is None
        slices = []
        for series in case["series"]:
            ask("cases/lungscope-results%2Fboth/series", {"series": series["id"]})
            slices.append(len(ask("cases/lungscope-results%2Fboth")["scan"]["slices"]))
    assert sorted(slices) == sorted(len(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(source)) for source in sources)


def test_the_mask_lies_where_simpleitk_has_it(data, tmp_path):
    scan, mask_file = data / "ct/pyradiomics-lung1.nrrd", data / "ct/pyradiomics-lung1-mask.nrrd"
    (tmp_path / "scans.csv").write_text(f"path,seed\n{scan},{mask_file}\n")
    (tmp_path / "results").mkdir()
    mask = sitk.ReadImage(mask_file)
    voxels = np.argwhere(sitk.GetArrayFromImage(mask))[:, ::-1]
    voxels = voxels[voxels[:, 2] == np.bincount(voxels[:, 2]).argmax()]
    expected = np.array([mask.TransformIndexToPhysicalPoint(voxel.tolist()) for voxel in voxels])
    with served(tmp_path / "results", "--scans", tmp_path / "scans.csv") as ask:
        section = ask(f"cases/pyradiomics-lung1/sections/axial/{expected[0, 2]}")
    origin, right, down = (np.array([section[name][axis] for axis in "xyz"]) for name in ("origin", "right", "down"))
    rows, columns = np.divmod(section["mask"], section["width"])
    ours = origin + np.outer(columns, right) + np.outer(rows, down)
    for summary in (np.min, np.mean, np.max):
        assert np.allclose(summary(ours, axis=0), summary(expected, axis=0), atol=1)
