"""Writes slides in other scanners' formats, for the benchmark and the reference checks."""

import io
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom import encaps, uid
from slides import Pixels, jpeg

MPP = 0.5
TILE = 256


@dataclass
class Level:
    size: tuple[int, int]
    # Row by row. None where nothing was scanned.
    tiles: list[bytes | None]

    @property
    def columns(self) -> int:
        return -(-self.size[0] // TILE)

    def placed(self) -> list[tuple[int, int, bytes]]:
        return [(at % self.columns, at // self.columns, tile) for at, tile in enumerate(self.tiles) if tile]


def pyramid(
    pixels: Pixels, encode: Callable[[Pixels], bytes] = jpeg, factors: Iterable[int] = (1, 2, 4)
) -> list[Level]:
    def level(factor: int) -> Level:
        reduced = np.asarray(Image.fromarray(pixels).reduce(factor))
        height, width = reduced.shape[:2]
        padded = np.pad(reduced, ((0, -height % TILE), (0, -width % TILE), (0, 0)), constant_values=255)
        corners = [(x, y) for y in range(0, height, TILE) for x in range(0, width, TILE)]
        return Level((width, height), [encode(padded[y : y + TILE, x : x + TILE].copy()) for x, y in corners])

    return [level(factor) for factor in factors]


def add_level(file: tifffile.TiffWriter, level: Level, **options: Any) -> None:
    layout: Any = {"shape": (*level.size[::-1], 3), "dtype": "u1", "tile": (TILE, TILE), "photometric": "ycbcr"}
    layout |= {"compression": "jpeg", "subsampling": (2, 2), "metadata": None} | options
    file.write((tile or b"" for tile in level.tiles), **layout)


def ome(path: Path, levels: list[Level]) -> Path:
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
        add_level(file, levels[0], subifds=len(levels) - 1, metadata={"PhysicalSizeX": MPP, "PhysicalSizeY": MPP})
        for level in levels[1:]:
            add_level(file, level, subfiletype=1)
    return path


def dataset(**elements: Any) -> pydicom.Dataset:
    made = pydicom.Dataset()
    for keyword, value in elements.items():
        setattr(made, keyword, value)
    return made


def dicom(
    folder: Path,
    levels: list[Level],
    syntax: uid.UID = uid.JPEGBaseline8Bit,
    colours: str = "YBR_FULL_422",
    table: str = "basic",
) -> Path:
    """A level that lacks tiles is written as TILED_SPARSE, last tile first."""
    folder.mkdir()
    series = uid.generate_uid()
    for number, level in enumerate(levels):
        spacing = round(MPP / 1000 * round(levels[0].size[0] / level.size[0]), 6)
        is_sparse = None in level.tiles
        placed = level.placed()[:: -1 if is_sparse else 1]
        frames = [tile for _, _, tile in placed]
        file = dataset(
            SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
            SOPInstanceUID=uid.generate_uid(),
            SeriesInstanceUID=series,
            ImageType=["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED" if number else "NONE"],
            DimensionOrganizationType="TILED_SPARSE" if is_sparse else "TILED_FULL",
            PhotometricInterpretation=colours,
            TotalPixelMatrixColumns=level.size[0],
            TotalPixelMatrixRows=level.size[1],
            SharedFunctionalGroupsSequence=[dataset(PixelMeasuresSequence=[dataset(PixelSpacing=[spacing] * 2)])],
            NumberOfFrames=len(frames),
            **dict(Rows=TILE, Columns=TILE, SamplesPerPixel=3, PlanarConfiguration=0, PixelRepresentation=0),
            **dict(BitsAllocated=8, BitsStored=8, HighBit=7),
        )
        if is_sparse:
            keys = ["ColumnPositionInTotalImagePixelMatrix", "RowPositionInTotalImagePixelMatrix"]
            places = [dataset(**{keys[0]: x * TILE + 1, keys[1]: y * TILE + 1}) for x, y, _ in placed]
            file.PerFrameFunctionalGroupsSequence = [dataset(PlanePositionSlideSequence=[place]) for place in places]
        if not syntax.is_encapsulated:
            file.PixelData = b"".join(frames)
        elif table == "extended":
            file.PixelData, file.ExtendedOffsetTable, file.ExtendedOffsetTableLengths = encaps.encapsulate_extended(
                frames
            )
        else:
            file.PixelData = encaps.encapsulate(frames, has_bot=table == "basic")
        file.file_meta = pydicom.FileMetaDataset(dataset(TransferSyntaxUID=syntax))
        file.save_as(folder / f"level-{number}.dcm", enforce_file_format=True)
    return folder


def ini(path: Path, sections: dict[str, dict[str, object]]) -> None:
    lines = [[f"[{name}]", *(f"{key}={value}" for key, value in keys.items())] for name, keys in sections.items()]
    path.write_text("".join(f"{line}\r\n" for section in lines for line in section))


def mirax(path: Path, levels: list[Level], background: int = 0xFFFFFF) -> Path:
    """Each level is half the one before. `background` is BGR."""
    folder = path.with_suffix("")
    folder.mkdir()
    Image.new("RGB", (64, 64), "black").save(path, "JPEG")
    columns = levels[0].columns
    names = [f"LEVEL_{number}" for number in range(len(levels))]
    hierarchy: dict[str, object] = dict(HIER_COUNT=1, NONHIER_COUNT=0, INDEXFILE="Index.dat")
    hierarchy |= dict(HIER_0_NAME="Slide zoom level", HIER_0_COUNT=len(levels))
    sections: dict[str, dict[str, object]] = {
        "GENERAL": dict(SLIDE_VERSION="01.03", SLIDE_ID="id", OBJECTIVE_MAGNIFICATION=20),
        "HIERARCHICAL": hierarchy | {f"HIER_0_VAL_{number}_SECTION": name for number, name in enumerate(names)},
        "DATAFILE": dict(FILE_COUNT=1, FILE_0="Data0000.dat"),
    }
    sections["GENERAL"] |= dict(IMAGENUMBER_X=columns, IMAGENUMBER_Y=len(levels[0].tiles) // columns)
    # The version, the id, two roots, and where each level's chain of pages starts.
    index = bytearray(b"01.02id" + struct.pack("<2I", 15, 15) + bytes(4 * len(levels)))
    data = bytearray()
    for number, level in enumerate(levels):
        sections[names[number]] = dict(IMAGE_CONCAT_FACTOR=min(number, 1), IMAGE_FILL_COLOR_BGR=background)
        sections[names[number]] |= dict(IMAGE_FORMAT="JPEG", DIGITIZER_WIDTH=TILE, DIGITIZER_HEIGHT=TILE)
        for axis in "XY":
            sections[names[number]] |= {f"OVERLAP_{axis}": 0, f"MICROMETER_PER_PIXEL_{axis}": MPP * 2**number}
        struct.pack_into("<I", index, 15 + 4 * number, len(index))
        index += struct.pack("<4I", 0, len(index) + 8, len(level.placed()), 0)
        for x, y, tile in level.placed():
            index += struct.pack("<4I", (y * columns + x) << number, len(data), len(tile), 0)
            data += tile
    ini(folder / "Slidedat.ini", sections)
    (folder / "Index.dat").write_bytes(index)
    (folder / "Data0000.dat").write_bytes(data)
    return path


def with_restarts(picture: Image.Image) -> bytes:
    """Hamamatsu stores a level as one JPEG, with a marker every 256 px across."""
    picture.save(coded := io.BytesIO(), "JPEG", quality=70, subsampling=0, restart_marker_blocks=TILE // 8)
    return coded.getvalue()


def vms(path: Path, pixels: Pixels) -> Path:
    picture = Image.fromarray(pixels)
    keys: dict[str, object] = dict(NoLayers=1, NoJpegColumns=1, NoJpegRows=1, SourceLens=20)
    keys |= dict(PhysicalWidth=round(1000 * MPP * picture.width), PhysicalHeight=round(1000 * MPP * picture.height))
    for key, factor in [("ImageFile", 1), ("MapFile", 4), ("MacroImage", 8)]:
        keys[key] = name = f"{path.stem}_{key}.jpg"
        path.with_name(name).write_bytes(with_restarts(picture.reduce(factor)))
    ini(path, {"Virtual Microscope Specimen": keys})
    return path


def ndpi(path: Path, pixels: Pixels, mpp: float = MPP) -> Path:
    """A TIFF whose levels are one strip each, and whose pointers between directories have eight bytes."""
    file = bytearray(b"II*\0" + bytes(8) + struct.pack("<2I", round(10_000 / mpp), 1) + b"NDP.scan\0\0")
    link = 4
    for factor in (1, 4):
        picture = Image.fromarray(pixels).reduce(factor)
        strip = with_restarts(picture)
        power = struct.unpack("<I", struct.pack("<f", 10 / mpp / factor))[0]
        numbers = {256: picture.width, 257: picture.height, 259: 7, 262: 6, 277: 3, 278: picture.height, 296: 3}
        entries = [(tag, 4, 1, value) for tag, value in (numbers | {273: len(file), 279: len(strip), 65420: 1}).items()]
        entries += [(282, 5, 1, 12), (283, 5, 1, 12), (305, 2, 9, 20), (65421, 11, 1, power), (65424, 9, 1, 0)]
        file += strip
        struct.pack_into("<Q", file, link, len(file))
        file += struct.pack("<H", len(entries)) + b"".join(struct.pack("<2H2I", *entry) for entry in sorted(entries))
        link = len(file)
        file += bytes(8 + 4 * len(entries))
    path.write_bytes(file)
    return path


def leica(path: Path, levels: list[Level], origin: tuple[int, int] = (0, 0)) -> Path:
    """The scan lies at `origin` on a larger canvas."""
    (x, y), (width, height) = ([round(1000 * MPP * pixels) for pixels in pair] for pair in (origin, levels[0].size))
    sizes = (
        f'<dimension sizeX="{it.size[0]}" sizeY="{it.size[1]}" r="{at}" ifd="{at}"/>' for at, it in enumerate(levels)
    )
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{x + 2 * width}" sizeY="{y + 2 * height}"><image><pixels>{"".join(sizes)}</pixels>'
        f'<view sizeX="{width}" sizeY="{height}" offsetX="{x}" offsetY="{y}"/><scanSettings>'
        "<objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>"
        "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>"
        "</image></collection></scn>"
    )
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in levels:
            add_level(file, level, description=description, resolution=(10_000 / MPP,) * 2, resolutionunit=3)
    return path


def philips(path: Path, levels: list[Level]) -> Path:
    def array(name: str, kind: str, contents: Iterable[str]) -> str:
        objects = "".join(f'<DataObject ObjectType="{kind}">{content}</DataObject>' for content in contents)
        return f'<Attribute Name="{name}"><Array>{objects}</Array></Attribute>'

    millimetres = [MPP / 1000 * round(levels[0].size[0] / level.size[0]) for level in levels]
    spacings = [f'<Attribute Name="DICOM_PIXEL_SPACING">"{side}" "{side}"</Attribute>' for side in millimetres]
    scan = '<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>' + spacings[0]
    scan += array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    images = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [scan])
    description = f'<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">{images}</DataObject>'
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for number, level in enumerate(levels):
            add_level(file, level, description=description, software="Philips DP v1.0", subfiletype=min(number, 1))
    return path


def ventana(path: Path, levels: list[Level]) -> Path:
    """The label comes first, and carries the header."""
    xmp = f'<iScan Magnification="20" ScanRes="{MPP}"/>'.encode()
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        label = np.zeros((64, 64, 3), np.uint8)
        header = (700, 1, len(xmp), xmp, True)
        file.write(label, description="Label Image", metadata=None, extratags=[header])
        for number, level in enumerate(levels):
            add_level(file, level, description=f"level={number} mag={20 * level.size[0] / levels[0].size[0]:g}")
    return path
