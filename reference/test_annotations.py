"""Annotation files of ImageScope, QuPath and ASAP against shapely."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely


def polygon(points):
    return shapely.make_valid(
        shapely.Polygon([(float(p.get("X")), float(p.get("Y"))) for p in points]), method="structure"
    )


def shapes_in(path):
    if path.suffix == ".xml":
        root = ElementTree.parse(path).getroot()
        outer, inner = ("Region", "Vertex") if root.tag == "Annotations" else ("Annotation", "Coordinate")
        return [polygon(shape.iter(inner)) for shape in root.iter(outer)]
    content = json.loads(path.read_text())
    features = content["features"] if isinstance(content, dict) else content
    return [shapely.make_valid(shapely.geometry.shape(feature["geometry"])) for feature in features]


def check_coverage(example, path, shapes, names, side):
    columns, rows = (shapely.total_bounds(shapes)[2:] // side + 1).astype(int)
    ours = json.loads(example("annotations", path, side, columns, rows))
    y, x = np.mgrid[:rows, :columns].reshape(2, -1) * side
    tiles = shapely.box(x, y, x + side, y + side)

    def shares(shape):
        result = np.zeros(len(tiles))
        near = shapely.intersects(shape, tiles)
        result[near] = shapely.area(shapely.intersection(shape, tiles[near])) / side**2
        return result

    for name, measured in zip(ours["classes"], np.array(ours["shares"]).T, strict=True):
        union = shapely.union_all([shape for shape, labels in zip(shapes, names, strict=True) if labels[:1] == [name]])
        assert np.abs(measured - shares(union)).max() < 1 / 100, name
        assert measured.sum() * side**2 == pytest.approx(union.area, rel=2e-3), name
    for shape, inside in zip(shapes, ours["inside"], strict=True):
        expected = shares(shape)
        assert (expected >= 0.51).sum() <= inside <= (expected >= 0.49).sum()


@pytest.mark.parametrize(
    "file, names, side",
    [
        ("imagescope.xml", [["CaP"], [], []], 512),
        ("asap.xml", [["malignant"], ["malignant"], ["benign"], ["benign"]], 256),
        ("qupath-old.json", [["Tumor"], ["Other"], ["Negative"]], 512),
        ("qupath-0.5.geojson", [["UT"], ["I"], ["I"]], 64),
    ],
)
def test_real_files_give_shapelys_shares(example, data, file, names, side):
    path = data / "annotations" / file
    assert [region["names"] for region in json.loads(example("annotations", path))] == names
    check_coverage(example, path, shapes_in(path), names, side)


def test_overlapping_regions_with_holes_give_shapelys_shares(example, tmp_path):
    random = np.random.default_rng(0)

    def blob(radius):
        return shapely.MultiPoint(random.uniform(2000, 8000, 2) + random.normal(0, 300, (4, 2))).buffer(radius)

    shapes = [blob(600) - shapely.union_all([blob(120) for _ in range(25)]) for _ in range(30)]
    names = [[str(index % 3)] for index in range(len(shapes))]
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": {"name": name}}}
        for shape, [name] in zip(shapes, names, strict=True)
    ]
    path = tmp_path / "blobs.geojson"
    path.write_text(json.dumps(features))
    check_coverage(example, path, shapes, names, 224)
