"""Scans, crops and seeds against SimpleITK, pydicom, nibabel and SciPy."""

import csv
import json

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from ct import CODINGS, PLANES, read_slices, recode, save, simpleitk_crop, simpleitk_read
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial.transform import Rotation

SEED = (-74.47, 16.36, -18.73)


@pytest.fixture(scope="module")
def crop(example):
    def run(scan, seed, planes=PLANES, side=50, spacing=1):
        seed = seed if isinstance(seed, str) else ",".join(map(str, seed))
        ours = json.loads(example("crop", scan, seed, side, spacing, *planes))
        return ours | {plane: np.reshape(ours[plane], (side, side)) for plane in planes}

    return run


@pytest.fixture(scope="module")
def volume(data):
    return sitk.ReadImage(data / "ct" / "LUNG1-002.nii.gz")


@pytest.fixture
def slices(data):
    return read_slices(data / "ct" / "LUNG1-002")


def assert_as_simpleitk(ours, image, seed):
    for plane in PLANES:
        expected = simpleitk_crop(image, seed, plane)
        assert expected.std() > 10
        assert np.abs(ours[plane] - expected).max() < 0.1, plane


def turned(image, degrees):
    """The same voxels, turned about the seed."""
    image = sitk.Image(image)
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    image.SetDirection((turn @ np.reshape(image.GetDirection(), (3, 3))).ravel().tolist())
    image.SetOrigin((turn @ np.subtract(image.GetOrigin(), SEED) + SEED).tolist())
    return image


def export(slices, folder):
    for number in np.random.default_rng(0).permutation(len(slices)):
        save(slices[number], folder / f"IM{number * 37 % 101}")
    return folder


def test_every_real_scan_crops_as_simpleitk_does(data, crop):
    with open(data / "ct" / "cohort.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 6
    for row in rows:
        path = data / "ct" / row["path"]
        seed = [float(row[f"seed_{axis}"]) for axis in "xyz"]
        ours = crop(path, seed)
        assert_as_simpleitk(ours, simpleitk_read(path), seed)
        assert ours["check"]["doubt"] is None and 0 < ours["check"]["hu"] < 60


def test_a_real_seed_given_as_ras_is_told_so(data, crop):
    check = crop(data / "ct" / "A0001", (-40.5, -202.41, -214), planes=[])["check"]
    assert "outside the scan" in check["error"] and "its mirror 40.5,202.41,-214 lies in tissue" in check["error"]


def test_dicom_and_nifti_give_the_same_crop(data, crop):
    dicom, nifti = (crop(data / "ct" / name, SEED) for name in ["LUNG1-002", "LUNG1-002.nii.gz"])
    assert max(np.abs(dicom[plane] - nifti[plane]).max() for plane in PLANES) < 0.1


def test_a_crop_over_the_edge_is_padded_as_simpleitk_pads(data, crop, volume):
    seed = np.add(SEED, (55, -50, 52))
    assert_as_simpleitk(crop(data / "ct" / "LUNG1-002.nii.gz", seed), volume, seed)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_flipped_reordered_and_oblique_volumes_crop_as_simpleitk_does(crop, volume, tmp_path, name):
    copies = [sitk.DICOMOrient(volume, order) for order in ["RAI", "LAS", "ASL"]]
    copies += [turned(volume, (20, -35, 110)), sitk.Cast(turned(copies[1], (0, 15, 0)), sitk.sitkFloat64)]
    for number, image in enumerate(copies):
        sitk.WriteImage(image, tmp_path / name, useCompression=number == 3, compressionLevel=1)
        assert_as_simpleitk(crop(tmp_path / name, SEED), image, SEED)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("form", ["qform", "sform"])
def test_nifti_as_nibabel_writes_it(crop, volume, tmp_path, kind, order, form):
    image = turned(sitk.DICOMOrient(volume, "LAS"), (10, 20, 30))
    affine = np.eye(4)
    affine[:3] = np.column_stack([np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()])
    # Saving floats as uint16 makes nibabel choose a slope and an intercept.
    written = kind(sitk.GetArrayFromImage(image).T.astype(float), None, kind.header_class(endianness=order))
    written.set_data_dtype(np.uint16)
    getattr(written, f"set_{form}")(np.diag([-1, -1, 1, 1]) @ affine, code=2)
    nibabel.save(written, tmp_path / "a.nii")
    assert_as_simpleitk(crop(tmp_path / "a.nii", SEED), image, SEED)


@pytest.mark.parametrize("codes", [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_a_qform_and_an_sform_that_differ_are_taken_as_simpleitk_takes_them(data, crop, tmp_path, codes):
    written = nibabel.load(data / "ct" / "LUNG1-002.nii.gz")
    qform = written.affine.copy()
    sform = written.affine.copy()
    sform[:3, 3] += 7
    written.set_qform(qform, code=codes[0])
    written.set_sform(sform, code=codes[1])
    nibabel.save(written, tmp_path / "a.nii")
    assert_as_simpleitk(crop(tmp_path / "a.nii", SEED), sitk.ReadImage(tmp_path / "a.nii"), SEED)


def test_an_oblique_and_flipped_series_crops_as_simpleitk_does(crop, slices, tmp_path):
    turn = Rotation.from_euler("xyz", (25, 170, -40), degrees=True).as_matrix()
    for image in slices:
        image.ImagePositionPatient = (turn @ np.subtract(image.ImagePositionPatient, SEED) + SEED).round(6).tolist()
        image.ImageOrientationPatient = turn.T[:2].ravel().round(10).tolist()
    folder = export(slices, tmp_path)
    assert_as_simpleitk(crop(folder, SEED), simpleitk_read(folder), SEED)


def test_a_tilted_gantry_crops_as_simpleitk_does_and_its_angle_is_reported(data, crop, slices, tmp_path):
    """SimpleITK's series reader drops the lean, so the leaning volume is made by hand."""
    leaning = simpleitk_read(data / "ct" / "LUNG1-002")
    lean = 0.3
    for image in slices:
        x, y, z = image.ImagePositionPatient
        image.ImagePositionPatient = [x, round(y + lean * (z - SEED[2]), 6), z]
    leaning.SetOrigin(list(map(float, slices[0].ImagePositionPatient)))
    leaning.SetDirection([1, 0, 0, 0, 1, lean, 0, 0, 1])
    ours = crop(export(slices, tmp_path), SEED)
    assert_as_simpleitk(ours, leaning, SEED)
    assert ours["description"]["tilt_degrees"] == pytest.approx(np.degrees(np.arctan(lean)), abs=1e-3)


def test_uneven_gaps_are_interpolated_as_simpleitk_and_scipy_do(crop, slices, tmp_path):
    """SimpleITK averages uneven gaps, so it is given the two slices about the seed, and SciPy the whole stack."""
    slices = [image for number, image in enumerate(slices) if number % 5 not in (1, 2) and number % 7]
    heights = [float(image.ImagePositionPatient[2]) for image in slices]
    ours = crop(export(slices, tmp_path / "all"), SEED)
    assert not ours["description"]["even"]

    after = np.searchsorted(heights, SEED[2])
    pair = simpleitk_read(export(slices[after - 1 : after + 1], tmp_path / "pair"))
    assert np.abs(ours["axial"] - simpleitk_crop(pair, SEED, "axial")).max() < 0.1
    y, x = (float(slices[0].ImagePositionPatient[axis]) + 0.977 * np.arange(512) for axis in (1, 0))
    field = RegularGridInterpolator((heights, y, x), np.stack([image.pixel_array for image in slices]).astype(float))
    rows, columns = np.mgrid[:50, :50, :1][:2] - 24.5
    for plane, (right, down) in PLANES.items():
        points = SEED + columns * right + rows * down
        assert np.abs(ours[plane] - field(points[..., ::-1])).max() < 0.1


def assert_as_pydicom(crop, path, tolerance=0.01):
    """Crops each frame of a square image on its own pixels."""
    image = pydicom.dcmread(path)
    for number, pixels in enumerate(image.pixel_array.reshape(-1, image.Rows, image.Columns)):
        position = spacing = orientation = values = image
        if "SharedFunctionalGroupsSequence" in image:
            shared = image.SharedFunctionalGroupsSequence[0]
            position = image.PerFrameFunctionalGroupsSequence[number].PlanePositionSequence[0]
            spacing = shared.PixelMeasuresSequence[0]
            orientation = shared.PlaneOrientationSequence[0]
            values = shared.PixelValueTransformationSequence[0]
        step = float(spacing.PixelSpacing[0])
        across, down = np.reshape(orientation.ImageOrientationPatient, (2, 3))
        centre = position.ImagePositionPatient + (across + down) * step * (image.Rows - 1) / 2
        expected = pixels * float(values.get("RescaleSlope", 1)) + float(values.get("RescaleIntercept", 0))
        expected[pixels == image.get("PixelPaddingValue", np.nan)] = -1000
        ours = crop(path, centre, ["axial"], image.Rows, step)["axial"]
        assert expected.std() > 10
        assert np.abs(ours - expected[:, :: int(across[0])]).max() <= tolerance, path


def test_sample_files_decode_as_pydicom_decodes_them(data, crop, tmp_path):
    files = sorted((data / "dicom").glob("*.dcm"))
    assert len(files) == 9
    for path in files:
        if path.name.startswith("MR"):
            with pytest.raises(AssertionError, match=r"not a CT scan \(it holds only modality MR\)"):
                crop(path, SEED)
            # A modality and an intercept make it CT, and leave its coding as it is.
            image = pydicom.dcmread(path)
            image.Modality = "CT"
            path = tmp_path / path.name
            image.save_as(path)
            with pytest.raises(AssertionError, match=r"not a CT scan \(it has values from 127 to 2145"):
                crop(path, SEED)
            image.RescaleIntercept = -1024
            image.save_as(path)
        assert_as_pydicom(crop, path)


@pytest.mark.parametrize("syntax", [*CODINGS.values(), uid.JPEGLossless, uid.DeflatedExplicitVRLittleEndian])
@pytest.mark.parametrize("name", ["ct/A0001/1-31.dcm", "ct/LUNG1-002/78.dcm", "dicom/693_UNCR.dcm"])
def test_unsigned_and_signed_slices_decode_as_in_pydicom_in_each_syntax(data, crop, tmp_path, syntax, name):
    image = pydicom.dcmread(data / name)
    image.PixelData = image.pixel_array[:192, :192].tobytes()
    image.Rows = 192
    image.Columns = 192
    assert_as_pydicom(crop, save(recode(image, syntax), tmp_path / "a.dcm"))


@pytest.mark.parametrize(
    "syntax, options", [(uid.JPEG2000, {"j2k_cr": [8]}), (uid.JPEGLSNearLossless, {"jls_error": 2})]
)
def test_lossy_codings_agree_to_rounding(data, crop, tmp_path, syntax, options):
    image = pydicom.dcmread(data / "dicom" / "CT_small.dcm")
    image.compress(syntax, **options)
    assert_as_pydicom(crop, save(image, tmp_path / "a.dcm"), tolerance=1.01)


@pytest.mark.parametrize("has_table", [True, False])
def test_enhanced_frames_in_several_fragments_decode_as_in_pydicom(data, crop, tmp_path, has_table):
    image = pydicom.dcmread(data / "dicom" / "eCT_Supplemental.dcm")
    image.compress(uid.JPEGLSLossless)
    frames = list(generate_frames(image.PixelData, number_of_frames=2))
    image.PixelData = encapsulate(frames, fragments_per_frame=3, has_bot=has_table)
    assert_as_pydicom(crop, save(image, tmp_path / "a.dcm"))


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.JPEG2000Lossless])
def test_htj2k_is_called_unsupported_under_either_syntax(data, crop, tmp_path, syntax):
    image = pydicom.dcmread(data / "dicom" / "CT_small.dcm")
    coded = imagecodecs.htj2k_encode(image.pixel_array, reversible=True)
    image = recode(image, uid.JPEG2000Lossless)
    image.PixelData = encapsulate([bytes(coded)])
    image.file_meta.TransferSyntaxUID = syntax
    with pytest.raises(AssertionError, match="HTJ2K.* is unsupported"):
        crop(save(image, tmp_path / "a.dcm"), SEED)


def test_copies_in_every_lossless_coding_are_one_series(data, crop, slices, tmp_path):
    slices = sorted(slices, key=lambda image: abs(image.ImagePositionPatient[2] - SEED[2]))[:4]
    for name, syntax in CODINGS.items():
        export([recode(image, syntax) for image in slices], tmp_path / name)
    ours = crop(tmp_path, SEED, ["axial"])
    assert ours["description"]["slices"] == 4
    assert np.array_equal(ours["axial"], crop(data / "ct" / "LUNG1-002", SEED, ["axial"])["axial"])


def test_padding_that_simpleitk_carries_into_a_volume_reads_as_in_the_dicom(data, crop, tmp_path):
    dicom = data / "dicom" / "693_UNCR.dcm"
    image = sitk.ReadImage(dicom)
    sitk.WriteImage(image, tmp_path / "a.nrrd")
    on_the_rim = image.TransformIndexToPhysicalPoint((75, 75, 0))
    original, converted = (crop(path, on_the_rim, ["axial"])["axial"] for path in [dicom, tmp_path / "a.nrrd"])
    assert simpleitk_crop(image, on_the_rim, "axial").min() == -3024
    assert original.min() >= -1024 and np.abs(original - converted).max() < 0.1


@pytest.mark.parametrize("slope, intercept", [(1, 1024), (1, 500), (1, -1024), (2, 0), (0.1, 0), (-1, 0)])
def test_real_scans_that_are_wrongly_rescaled_are_refused(data, crop, tmp_path, slope, intercept):
    for name in ["LUNG1-001.nii.gz", "LUNG1-002.nii.gz", "R01-001.nii.gz"]:
        image = sitk.Cast(sitk.ReadImage(data / "ct" / name), sitk.sitkFloat32)
        sitk.WriteImage(image * slope + intercept, tmp_path / "a.nii")
        with pytest.raises(AssertionError, match="not a CT scan"):
            crop(tmp_path / "a.nii", SEED)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_a_mask_of_two_layers_as_simpleitk_writes_it(data, crop, volume, tmp_path, name):
    layers = [volume < -400, volume > 200]
    shapes = sitk.LabelShapeStatisticsImageFilter()
    sitk.WriteImage(sitk.Compose(layers), tmp_path / name)
    shapes.ComputePerimeterOff()
    shapes.Execute(layers[0])
    ours = crop(data / "ct" / "LUNG1-002.nii.gz", f"{tmp_path / name}#layer 0 label 1", planes=[])
    assert list(ours["seed"].values()) == pytest.approx(shapes.GetCentroid(1), abs=1e-3)


def test_the_centre_of_a_mask_is_simpleitks(data, crop):
    mask = data / "ct" / "pyradiomics-lung1-mask.nrrd"
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputePerimeterOff()
    shapes.Execute(sitk.ReadImage(mask))
    ours = crop(data / "ct" / "pyradiomics-lung1.nrrd", str(mask), planes=[])
    assert list(ours["seed"].values()) == pytest.approx(shapes.GetCentroid(1), abs=1e-6)
    with pytest.raises(AssertionError, match="not a CT scan"):
        crop(mask, SEED)


def test_real_point_lists_give_the_named_point_and_need_a_name(data, crop):
    scan = data / "dicom" / "CT_small.dcm"
    folder = data / "markups"
    rows = [row for row in csv.reader((folder / "points.fcsv").read_text().splitlines()) if row[0][0] != "#"]
    points = json.loads((folder / "points.mrk.json").read_text())["markups"][0]["controlPoints"]
    expected = {f"points.fcsv#{row[12]}": np.array(row[1:4], float) * (-1, -1, 1) for row in rows}
    expected |= {f"points.mrk.json#{point['label']}": point["position"] for point in points}
    assert len(expected) == 64
    for name, point in expected.items():
        assert list(crop(scan, f"{folder}/{name}", planes=[])["seed"].values()) == pytest.approx(point)
    with pytest.raises(AssertionError, match=r"32 points could be the seed: `1` \(AC\), `2` \(PC\)"):
        crop(scan, str(folder / "points.fcsv"))
