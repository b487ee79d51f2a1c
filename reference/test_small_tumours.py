"""Slides composed from held-out LC25000 images, and real cores and a real biopsy. `pytest -s` prints the counts."""

import json
from collections import Counter, defaultdict

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from test_cohorts import cohort, diagnose, read_metrics, write_sheet

SEED = 2027
SLIDES = 40
TUMOUR_CALLS = {"malignant", "NSCLC", "ADC", "SCC"}
HEADS = {
    "attention": [],
    "classical": ["--set=head.kind=classical", "--set=head.classifiers=logistic"],
}


def split_by_patient(rows, share, seed):
    """The training rows and the test rows. `share` is the fraction of patients that is held out."""
    patients = sorted({row["patient"] for row in rows})
    held_out = set(np.random.default_rng(seed).choice(patients, int(share * len(patients)), replace=False))
    return [row for row in rows if row["patient"] not in held_out], [row for row in rows if row["patient"] in held_out]


@pytest.fixture(scope="module")
def parts(data):
    return split_by_patient(cohort(data / "lc25000"), 0.25, seed=SEED)


@pytest.fixture(scope="module", params=HEADS)
def model(request, lungscope, parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    lungscope("train", write_sheet(folder / "train.csv", parts[0]), "-o", folder / "run", *HEADS[request.param])
    return folder / "run"


@pytest.fixture(scope="module")
def tiles(lungscope, data, parts, tmp_path_factory):
    """The features of the held-out images by label, and those of a slide of skin."""
    folder = tmp_path_factory.mktemp("tiles")
    skin = data / "slides" / "cmu-1-small-region.svs"
    lungscope("embed", write_sheet(folder / "test.csv", parts[1]), skin, "-o", folder)
    rows = defaultdict(list)
    for row in [*parts[1], {"path": skin, "label": "skin"}]:
        with h5py.File(folder / f"{row['path'].stem}.h5") as file:
            rows[row["label"]].extend(file["features"][:])
    return {label: np.array(features) for label, features in rows.items()}


@pytest.fixture
def calls(lungscope, model, tiles, tmp_path):
    """Counts the calls on slides with the given numbers of tiles. ADC and SCC take turns as the main subtype."""

    def count(slides=SLIDES, **counts):
        rng = np.random.default_rng(0)
        folder = tmp_path / "-".join(f"{kind}{n}" for kind, n in counts.items())
        folder.mkdir()
        for slide in range(slides):
            subtypes = dict(zip(["main", "second"], ["ADC", "SCC"][:: 1 if slide % 2 else -1], strict=True))
            drawn = [rng.choice(tiles[subtypes.get(kind, kind)], n) for kind, n in counts.items()]
            np.save(folder / f"{subtypes['main']}-{slide}.npy", rng.permutation(np.concatenate(drawn)))
        answers = diagnose(lungscope, model, folder)
        call_counts = Counter(answer["call"] for answer in answers)
        call_counts["mixed"] = sum("mixture" in answer for answer in answers)
        call_counts["both named"] = sum(set(answer.get("mixture", [])) == {"ADC", "SCC"} for answer in answers)
        call_counts["right"] = sum(answer["case"].split("-")[0] == answer["call"] for answer in answers)
        print(model.parent.name, counts, dict(call_counts))
        return call_counts

    return count


def test_benign_slides_are_mostly_called_benign(calls):
    assert calls(benign=400)["benign"] >= 0.8 * SLIDES
    assert calls(slides=5, benign=5000)["benign"] >= 4


def test_a_hundredth_of_tumour_is_never_benign_and_a_tenth_is_malignant(calls):
    assert calls(benign=396, main=4)["benign"] == 0
    assert calls(slides=5, benign=4950, main=50)["benign"] == 0
    call_counts = calls(benign=360, main=40)
    assert sum(call_counts[call] for call in TUMOUR_CALLS) == SLIDES


def test_a_second_subtype_of_30_percent_is_mostly_named_and_pure_tumours_are_seldom_mixed(calls):
    call_counts = calls(main=70, second=30)
    assert call_counts["both named"] >= 0.9 * SLIDES and call_counts["NSCLC"] >= 0.9 * SLIDES
    assert calls(main=80, second=20)["mixed"] >= calls(main=90, second=10)["mixed"]
    assert calls(main=100)["mixed"] <= 0.05 * SLIDES


def test_the_tumours_share_is_within_five_points(lungscope, model, tiles, tmp_path):
    rng = np.random.default_rng(0)
    for subtype in ("ADC", "SCC"):
        for percent in (0, 5, 20, 50, 80, 100):
            drawn = [rng.choice(tiles[subtype], 4 * percent), rng.choice(tiles["benign"], 400 - 4 * percent)]
            np.save(tmp_path / f"{subtype}-{percent}.npy", np.concatenate(drawn))
    answers = diagnose(lungscope, model, tmp_path)
    errors = [100 * answer["tumour"]["tumour_share"] - int(answer["case"].split("-")[1]) for answer in answers]
    print(model.parent.name, np.round(errors, 1))
    assert len(errors) == 12 and np.abs(errors).max() <= 5


def test_skin_in_a_benign_slide_gives_no_call(calls):
    for skin in (45, 15):
        assert calls(slides=10, benign=100 - skin, skin=skin)[None] == 10


def test_the_report_of_a_slide_shows_its_four_tiles_of_tumour(lungscope, model, parts, tmp_path):
    rng = np.random.default_rng(0)
    paths = {label: [row["path"] for row in parts[1] if row["label"] == label] for label in ("benign", "ADC")}
    grid = rng.choice(paths["benign"], (20, 20))
    grid[5:7, 12:14] = rng.choice(paths["ADC"], (2, 2))
    pixels = np.vstack([np.hstack([Image.open(path).resize((256, 256)) for path in row]) for row in grid])
    tifffile.imwrite(tmp_path / "focus.tif", pixels, tile=(256, 256), compression="zlib")
    (answer,) = diagnose(lungscope, model, tmp_path / "focus.tif", "--slide-mpp", 0.5, "-o", tmp_path / "out")
    assert answer["call"] != "benign" and answer["suspicious_tiles"] >= 3
    suspicious = (tmp_path / "out" / "focus.html").read_text().split("Suspicious tiles")[1].split("</section>")[0]
    assert all(f"x {256 * column}, y {256 * row}" in suspicious for row in (5, 6) for column in (12, 13))


def test_the_real_biopsy_is_never_called_benign(lungscope, model, data):
    (answer,) = diagnose(lungscope, model, data / "slides" / "lung-scc-biopsy.svs")
    assert answer["call"] in {None, "malignant", "NSCLC", "SCC"} and answer["prediction"] != "benign"
    assert answer["suspicious_tiles"] > 0.5 * answer["tiles"]


def test_real_cores_beat_chance_and_coverage_is_not_significantly_below_its_target(lungscope, data, tmp_path):
    train, test = split_by_patient(cohort(data / "tmad"), 0.25, seed=SEED)
    lungscope("train", write_sheet(tmp_path / "train.csv", train), "-o", tmp_path / "run")
    lungscope("evaluate", tmp_path / "run", write_sheet(tmp_path / "test.csv", test), "-o", tmp_path / "test")
    reported = read_metrics(tmp_path / "test")
    print(json.dumps({key: reported[key] for key in ("macro_auc", "statuses", "confident_accuracy")}))
    assert reported["macro_auc"]["low"] > 0.5
    assert all(entry["covered"]["high"] >= 0.95 for entry in reported["coverage"]["classes"])
