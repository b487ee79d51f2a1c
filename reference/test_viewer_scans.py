"""The viewer's API on real scans: the choice of a series, and the mask against SimpleITK."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pydicom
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
    folder = shutil.copytree(data / "ct/A0001", tmp_path / "both")
    files = sorted(folder.iterdir())
    uid = pydicom.uid.generate_uid()
    for file in files[:10]:
        image = pydicom.dcmread(file)
        image.SeriesNumber, image.SeriesInstanceUID, image.SOPInstanceUID = 99, uid, pydicom.uid.generate_uid()
        image.save_as(folder / f"copy-{file.name}")
    with served(tmp_path) as ask:
        [line] = ask("cases")["cases"]
        address = "cases/" + quote(line["key"], safe="")
        case = ask(address)
        assert case["scan"] is None
        slices = []
        for series in case["series"]:
            ask(f"{address}/series", {"series": series["id"]})
            slices.append(len(ask(address)["scan"]["slices"]))
    assert slices == [len(files), 10]


def test_the_mask_lies_where_simpleitk_has_it(data, tmp_path):
    scan, mask_file = data / "ct/pyradiomics-lung1.nrrd", data / "ct/pyradiomics-lung1-mask.nrrd"
    (tmp_path / "scans.csv").write_text(f"path,seed\n{scan},{mask_file}\n")
    model = RELEASE.parents[1] / "crates/lungscope-cli/tests/stored/format-4/linear.safetensors"
    mask = sitk.ReadImage(mask_file)
    voxels = np.argwhere(sitk.GetArrayFromImage(mask))[:, ::-1]
    voxels = voxels[voxels[:, 2] == np.bincount(voxels[:, 2]).argmax()]
    expected = np.array([mask.TransformIndexToPhysicalPoint(voxel.tolist()) for voxel in voxels])
    with served(tmp_path / "results", "--model", model, "--scans", tmp_path / "scans.csv") as ask:
        section = ask(f"cases/pyradiomics-lung1/sections/axial/{expected[0, 2]}")
    origin, right, down = (np.array([section[name][axis] for axis in "xyz"]) for name in ("origin", "right", "down"))
    rows, columns = np.divmod(section["mask"], section["width"])
    ours = origin + np.outer(columns, right) + np.outer(rows, down)
    for summary in (np.min, np.mean, np.max):
        assert np.allclose(summary(ours, axis=0), summary(expected, axis=0), atol=1)
