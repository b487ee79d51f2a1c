"""The largest slides open, and files past the limits are refused, each in little memory."""

import struct
import subprocess

import numpy as np
import pydicom
import pytest
import scanner_files as write
import tifffile
from conftest import RELEASE

SIDE = 1000 * write.TILE
TILE = write.jpeg(np.full((write.TILE, write.TILE, 3), 200, np.uint8))
# What stops the reader once a slide is open.
OPENED = "tiles are asked for at"


def outcome(path):
    """The message, and the peak memory in MB."""
    command = ["/usr/bin/time", "-qf", "%M", RELEASE / "examples/read_tiles", path, "mpp=0"]
    message, kilobytes = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    return message, int(kilobytes) / 1024


def repeated(template, count, **columns):
    """Copies of some bytes, in which each 4-letter mark is replaced by a column of numbers."""
    rows = np.tile(np.frombuffer(template, np.uint8), (count, 1))
    for mark, numbers in columns.items():
        at = template.index(mark.encode())
        rows[:, at : at + 4] = numbers.astype("<i4").view(np.uint8).reshape(count, 4)
    return rows.tobytes()


def item(value):
    return struct.pack("<2HI", 0xFFFE, 0xE000, len(value)) + value


def sequence(group, element, value):
    return struct.pack("<2H4sI", group, element, b"SQ", len(value)) + value


def sparse_dicom(folder, frames):
    path = write.dicom(folder, [write.Level((256, 256), [TILE])]) / "level-0.dcm"
    file = pydicom.dcmread(path, stop_before_pixels=True)
    file.update(dict(TotalPixelMatrixColumns=SIDE, TotalPixelMatrixRows=SIDE, NumberOfFrames=frames))
    file.DimensionOrganizationType = "TILED_SPARSE"
    file.save_as(path)
    position = b"\x48\0\x1e\x02SL\4\0COLS\x48\0\x1f\x02SL\4\0ROWS"
    rows, columns = np.divmod(np.arange(frames) % 1_000_000, 1000)
    groups = repeated(item(sequence(0x48, 0x21A, item(position))), frames, COLS=columns * 256 + 1, ROWS=rows * 256 + 1)
    pixels = struct.pack("<2H4si", 0x7FE0, 0x10, b"OB", -1) + item(b"") + item(b"\xff\xd8\xff\xd9") * frames
    with open(path, "ab") as out:
        out.write(sequence(0x5200, 0x9230, groups) + pixels)
    return path


def ome(path, side):
    """Three planes of tiles that were not scanned."""
    metadata = {"axes": "SYX", "PhysicalSizeX": 0.5}
    layout = dict(shape=(3, 256, 256), dtype="u1", tile=(256, 256), photometric="rgb", planarconfig="separate")
    tifffile.imwrite(path, metadata=metadata, **layout)
    with tifffile.TiffFile(path, mode="r+b") as file:
        tags = file.pages[0].tags
        entries = [tags[name].offset for name in ("TileOffsets", "TileByteCounts")]
        for name in ("ImageWidth", "ImageLength"):
            tags[name].overwrite(side, dtype="I")
    count = 3 * (side // 256) ** 2
    end = path.stat().st_size
    with open(path, "r+b") as file:
        file.truncate(end + 4 * count)
        for entry in entries:
            file.seek(entry + 2)
            file.write(struct.pack("<H2I", 4, count, end))
    return path


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda folder: sparse_dicom(folder / "a", 1_000_000), OPENED),
        (lambda folder: ome(folder / "a.ome.tif", SIDE), OPENED),
        (lambda folder: sparse_dicom(folder / "a", 2_500_001), "2500000"),
        (lambda folder: ome(folder / "a.ome.tif", 1500 * 256), "more tiles than the limit"),
    ],
)
def test_a_million_tiles_open_and_many_more_are_refused(tmp_path, make, expected):
    path = make(tmp_path)
    message, megabytes = outcome(path)
    path.unlink()
    assert expected in message and megabytes < 200
