"""Shares of the tumour on slides composed from real pixels, whose classes stand in for growth patterns."""

import csv
import json

import numpy as np
import tifffile
from PIL import Image

STAND_INS = {"ADC": "acinar", "SCC": "solid", "benign": "normal"}
ROWS = 6
SIDE = 224


def compose(path, images, columns, rng):
    """Writes a slide with whole columns of each class, and annotates the tumour. Returns its solid fraction."""
    labels = np.repeat(list(STAND_INS), columns)
    grid = [[np.asarray(Image.open(rng.choice(images[label]))) for label in labels] for _ in range(ROWS)]
    pixels = np.concatenate([np.concatenate(row, axis=1) for row in grid])
    tifffile.imwrite(
        path, pixels, tile=(256, 256), compression="jpeg", description="Aperio Image Library\n|MPP = 1.0", metadata=None
    )
    edges = (SIDE * np.cumsum([0, *columns])).tolist()
    features = [
        {
            "type": "Feature",
            "properties": {"classification": {"name": name}},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[a, 0], [b, 0], [b, ROWS * SIDE], [a, ROWS * SIDE], [a, 0]]],
            },
        }
        for name, a, b in zip(["acinar", "solid"], edges, edges[1:], strict=False)
    ]
    path.with_suffix(".geojson").write_text(json.dumps(features))
    return columns[1] / (columns[0] + columns[1])


def test_held_out_shares_are_within_two_points_on_average_and_seven_on_every_slide(lungscope, data, tmp_path):
    rng = np.random.default_rng(0)
    with open(data / "lc25000" / "cohort.csv", newline="") as file:
        rows = list(csv.DictReader(file))

    def images(is_wanted):
        """Splits the images by source photograph, so that none is in two training slides, or in training and test."""
        chosen = [row for row in rows if is_wanted(int(row["patient"].rsplit("_", 1)[1]) % 30)]
        return {
            label: [data / "lc25000" / row["path"] for row in chosen if row["label"] == label] for label in STAND_INS
        }

    for slide in range(24):
        acinar = int(rng.integers(2, 7))
        compose(
            tmp_path / f"{slide}.svs", images(lambda part, wanted=slide: part == wanted), [acinar, 8 - acinar, 2], rng
        )
    (tmp_path / "cohort.csv").write_text("path,patient\n" + "".join(f"{slide}.svs,{slide}\n" for slide in range(24)))
    lungscope("train", tmp_path / "cohort.csv", "--recipe", "patterns", "-o", tmp_path / "run")

    (tmp_path / "new").mkdir()
    unseen = images(lambda part: part >= 24)
    mixes = [[1, 8, 1], [2, 6, 2], [3, 5, 2], [4, 4, 2], [5, 3, 2], [6, 2, 2], [7, 2, 1], [8, 1, 1]]
    truth = [compose(tmp_path / "new" / f"{number}.svs", unseen, mix, rng) for number, mix in enumerate(mixes)]
    printed = lungscope("diagnose", tmp_path / "run", tmp_path / "new", "--json").stdout
    errors = np.abs([json.loads(line)["patterns"]["solid"] for line in printed.splitlines()] - np.array(truth))
    print("errors in points:", (100 * errors).round(1))
    assert errors.mean() <= 0.02
    assert errors.max() <= 0.07
