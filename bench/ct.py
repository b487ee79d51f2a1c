"""A 300-slice series to one crop, against SimpleITK. The writers and the peer also serve the reference checks."""

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
import SimpleITK
from measure import example
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import encapsulate

# SimpleITK's type annotations leave out some calls and misstate others.
sitk: Any = SimpleITK

SLICES = 300
SIDE = 50
RUNS = 3
CODINGS = {
    "uncompressed": uid.ExplicitVRLittleEndian,
    "RLE": uid.RLELossless,
    "JPEG lossless": uid.JPEGLosslessSV1,
    "JPEG-LS": uid.JPEGLSLossless,
    "JPEG 2000": uid.JPEG2000Lossless,
}
# The directions of a picture's right and of its foot, in LPS.
PLANES = {"axial": [(1, 0, 0), (0, 1, 0)], "coronal": [(1, 0, 0), (0, 0, -1)], "sagittal": [(0, 1, 0), (0, 0, -1)]}


def recode(original: Any, syntax: uid.UID) -> Any:
    """A copy of an uncompressed slice in another transfer syntax."""
    image = copy.deepcopy(original)
    pixels = original.pixel_array
    bits = original.BitsStored
    if syntax == uid.RLELossless:
        image.compress(syntax)
    elif syntax.is_compressed:
        if syntax in uid.JPEG2000TransferSyntaxes:
            coded = imagecodecs.jpeg2k_encode(pixels, codecformat="J2K", reversible=True, bitspersample=bits)
        elif syntax in uid.JPEGLSTransferSyntaxes:
            coded = imagecodecs.jpegls_encode(pixels.view(np.uint16))
        else:
            words = pixels.view(np.uint16) & (2**bits - 1)
            predictor = 1 if syntax == uid.JPEGLosslessSV1 else 6
            coded = imagecodecs.jpeg8_encode(words, lossless=True, predictor=predictor, bitspersample=bits)
        image.PixelData = encapsulate([bytes(coded)])
        image["PixelData"].VR = "OB"
        image["PixelData"].is_undefined_length = True
    image.file_meta.TransferSyntaxUID = syntax
    return image


def save(image: Any, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, image, enforce_file_format=True)
    return path


def read_slices(folder: Path) -> list[Any]:
    return sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda image: float(image.ImagePositionPatient[2]))


def simpleitk_read(path: Path) -> Any:
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)


def simpleitk_crop(
    image: Any, seed: Sequence[float], plane: str, side: int = SIDE, spacing: float = 1.0
) -> NDArray[np.float32]:
    right, down = np.array(PLANES[plane], float)
    crop = sitk.Resample(
        image,
        size=[side, side, 1],
        outputOrigin=(np.array(seed) - (right + down) * (side - 1) / 2 * spacing).tolist(),
        outputSpacing=[spacing] * 3,
        outputDirection=np.column_stack([right, down, np.cross(right, down)]).ravel().tolist(),
        defaultPixelValue=-1000,
        outputPixelType=sitk.sitkFloat32,
    )
    return np.array(sitk.GetArrayViewFromImage(crop)[0])


def compare(name: str, path: Path, seed: Sequence[float]) -> str:
    """Ours is the whole process, with the seed's check. SimpleITK's leaves out starting Python and importing."""
    theirs = []
    for _ in range(RUNS):
        start = time.perf_counter()
        expected = simpleitk_crop(simpleitk_read(path), seed, "axial")
        theirs.append(time.perf_counter() - start)
    peer = statistics.median(theirs)
    cells = []
    for planes in [["axial"], list(PLANES)]:
        runs = [example("crop", path, ",".join(map(str, seed)), SIDE, 1, *planes) for _ in range(RUNS)]
        assert np.abs(runs[0].json()["axial"] - expected.ravel()).max() < 1
        ours = statistics.median(run.seconds for run in runs)
        cells += [f"{ours * 1000:,.0f}", f"{peer / ours:.1f}×"]
    return f"| {name} | {peer * 1000:,.0f} | {' | '.join(cells)} |"


def table(series: Path, work: Path) -> Iterator[str]:
    """Each series repeats the real one's slices 1 mm apart, and the seed lies between the middle two."""
    yield "| 300 slices to a 50 mm crop | SimpleITK, ms | One plane, ms | Ratio | Three planes, ms | Ratio |"
    yield "|---|--:|--:|--:|--:|--:|"
    originals = read_slices(series)
    x, y, _ = map(float, originals[0].ImagePositionPatient)
    half = originals[0].Rows * float(originals[0].PixelSpacing[0]) / 2
    seed = [x + half, y + half, SLICES / 2 - 0.5]
    for name, syntax in CODINGS.items():
        images = [recode(image, syntax) for image in originals]
        for number in range(SLICES):
            image = images[number % len(images)]
            image.ImagePositionPatient = [x, y, number]
            image.SOPInstanceUID = uid.generate_uid()
            save(image, work / name / f"{number}.dcm")
        yield compare(f"DICOM, {name}", work / name, seed)
    sitk.WriteImage(sitk.Cast(simpleitk_read(work / "uncompressed"), sitk.sitkInt16), work / "scan.nii.gz")
    yield compare("`.nii.gz`", work / "scan.nii.gz", seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", type=Path, help="a folder with one uncompressed axial CT series")
    with tempfile.TemporaryDirectory() as work:
        for line in table(parser.parse_args().series, Path(work)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
