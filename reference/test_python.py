"""The wheel, beside the command and h5py."""

import html.parser
import logging
import multiprocessing
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading

import h5py
import numpy as np
import pytest
from conftest import ROOT, contents

QUICK = {"train.epochs": 2, "train.learners": 1, "split.folds": 2, "trust.ablations": False}
NAME = "<img src=x onerror=alert(1)> & \"µ'"


@pytest.fixture
def slide(demo):
    return demo / "slides" / "synthetic-113.svs"


@pytest.fixture
def seeded(package):
    return package.Recipe("biopsy", QUICK, encoder="seeded")


def test_the_stub_describes_the_module(package, tmp_path):
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "lungscope._native"], cwd=tmp_path, check=True)


def test_the_wheels_command_has_the_binarys_version_and_exit_status(package, site, lungscope):
    def run(*arguments):
        return subprocess.run([site / "bin" / "lungscope", *arguments], capture_output=True, text=True)

    assert run("--version").stdout == lungscope("--version").stdout == f"lungscope {package.__version__}\n"
    assert run("inspect", "nothing.svs").returncode == 2


def test_jobs_write_what_the_command_writes(package, lungscope, demo, slide, seeded, tmp_path):
    method = ["--encoder=seeded", *(f"--set={key}={str(value).lower()}" for key, value in QUICK.items())]
    train = demo / "synthetic-train.csv"
    test = demo / "synthetic-test.csv"
    model = package.train(train, tmp_path / "python/train", seeded, cache=tmp_path / "cache")
    package.evaluate(model, test, tmp_path / "python/evaluate", by="site")
    package.adapt(model, test, tmp_path / "python/adapt")
    assert package.calibrate(model, tmp_path / "python/calibrate", confidence=0.8)["confidence"] == 0.8
    [answer] = package.diagnose(model, slide, tmp_path / "python/diagnose")
    package.embed([slide], tmp_path / "python/embed", seeded, threads=1, cache=tmp_path / "other")
    package.tile(str(slide), tmp_path / "python/tile", seeded)
    for job, *arguments in [
        ["train", train, *method],
        ["evaluate", tmp_path / "train", test, "--by=site"],
        ["adapt", tmp_path / "train", test],
        ["calibrate", tmp_path / "train", "--confidence=0.8"],
        ["diagnose", tmp_path / "train", slide],
        ["embed", slide, *method],
        ["tile", slide, *method],
    ]:
        lungscope(job, *arguments, "-o", tmp_path / job)
        assert contents(tmp_path / job) == contents(tmp_path / "python" / job), job
    assert 0 < model.metrics["accuracy"]["value"] <= 1 and sum(answer.probabilities.values()) == pytest.approx(1)


def test_a_scan_is_cropped_at_its_seed_as_by_the_command(package, lungscope, tmp_path):
    values = np.random.default_rng(0).integers(0, 90, (40, 60, 60), dtype=np.int16)
    values[:, :10] = -1000
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 60 60 40\nspace: LPS\nendian: little\nencoding: raw\n"
    geometry = "space directions: (1,0,0) (0,1,0) (0,0,1)\nspace origin: (-40,0,0)\n\n"
    scan = tmp_path / "scan.nrrd"
    scan.write_bytes((header + geometry).encode() + values.tobytes())
    package.tile(scan, tmp_path / "python", seed_point=np.array([-10.5, 30, 20]))
    lungscope("tile", scan, "-o", tmp_path / "command", "--seed-point=-10.5,30,20")
    assert contents(tmp_path / "python") == contents(tmp_path / "command") != {}


@pytest.mark.parametrize("stain", ["none", "macenko"])
def test_arrays_equal_those_in_the_feature_file(package, data, stain, tmp_path):
    path = data / "slides" / "cmu-1-small-region.svs"
    recipe = package.Recipe("biopsy", {"tiles.stain": stain}, encoder="seeded")
    [embedded] = package.embed(path, tmp_path, recipe)
    tiles = package.Slide(path).tiles(recipe)
    pixels = np.asfortranarray(np.stack(list(tiles)))
    with h5py.File(embedded.path) as file:
        assert len(tiles) == embedded.kept > 5
        for ours in (tiles.coords, embedded.coords()):
            np.testing.assert_array_equal(ours, file["coords"][:], strict=True)
        for ours in (package.encode(pixels, recipe), embedded.features()):
            np.testing.assert_array_equal(ours, file["features"][:], strict=True)
    np.testing.assert_array_equal(tiles[-1], pixels[-1])
    assert package.encode(pixels[:0], recipe).shape == (0, embedded.features().shape[1])


def test_the_manuals_examples_run(package, demo, slide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The real encoder would add a minute, and has its own tests.
    monkeypatch.setattr(package.Recipe.__new__, "__defaults__", ("biopsy", QUICK, "seeded"))
    shutil.copy(slide, "slide.svs")
    for name, part in [("cohort.csv", "train"), ("external.csv", "test")]:
        header, *rows = (demo / f"synthetic-{part}.csv").read_text().replace("slides/", f"{demo}/slides/").splitlines()
        (tmp_path / name).write_text("\n".join([header, *rows[:20]]))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    assert len(blocks) > 2
    exec("\n".join(blocks), {})


def test_mistakes_are_exceptions_that_name_the_cause(package, demo, slide, seeded, tmp_path):
    model = demo / "model"
    tile = np.zeros((1, 31, 31, 3), np.uint8)
    width = package.inspect(model)["features"]
    for kind, cause, mistake in [
        (package.Error, "nothing.svs", lambda: package.Slide("nothing.svs")),
        (package.Error, "is not a slide", lambda: package.Slide(demo / "synthetic-test.csv")),
        (package.Error, "slide_mpp", lambda: package.embed(package.Slide(slide, mpp=1), tmp_path, seeded)),
        (package.Error, "epoks", lambda: package.Recipe("biopsy", {"train.epoks": 1})),
        (package.Error, "exists already", lambda: package.train(demo / "synthetic-train.csv", model)),
        (package.Error, "threads", lambda: package.embed(slide, tmp_path, seeded, threads=0)),
        (package.Error, "px, not 31", lambda: package.encode(tile, seeded)),
        (package.CasesFailed, "NaN", lambda: package.diagnose(model, {"a": np.full((3, width), np.nan)})),
        (TypeError, "'thread'", lambda: package.embed(slide, tmp_path, seeded, thread=1)),
        (TypeError, "slide_mpp", lambda: package.embed(slide, tmp_path, seeded, slide_mpp="half")),
        (TypeError, "output", lambda: package.embed(slide, None, seeded)),
        (ValueError, "empty", lambda: package.embed([], tmp_path)),
        (ValueError, "uint8", lambda: package.encode(tile / 255, seeded)),
        (ValueError, "names its files", lambda: package.diagnose(model, {"../a": [1.0]})),
        (ValueError, "budget", lambda: package.diagnose(model, slide, budget=-1)),
        (IndexError, "range", lambda: package.Slide(slide).tiles()[10_000]),
    ]:
        with pytest.raises(kind, match=cause):
            mistake()


def test_a_bad_case_is_raised_after_the_others_are_done(package, slide, seeded, tmp_path):
    (tmp_path / "bad.svs").write_text("no slide")
    with pytest.raises(package.CasesFailed, match="bad.svs") as raised:
        package.embed([tmp_path / "bad.svs", slide], tmp_path / "out", seeded)
    sent = pickle.loads(pickle.dumps(raised.value))
    assert len(sent.failures) == 1 and [len(result.features()) > 0 for result in sent.results] == [True]


class Markup(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags = {}
        self.text = ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] = dict(attrs)

    def handle_data(self, data):
        self.text += data


def test_results_display_and_names_stay_text(package, demo, slide, seeded, tmp_path):
    named = shutil.copy(slide, tmp_path / f"{NAME}.svs")
    embedded = package.embed(named, tmp_path / "features", seeded)
    answers = package.diagnose(demo / "model", named)
    for result in [package.Slide(named), embedded, embedded[0], answers, answers[0]]:
        shown = Markup(result._repr_html_())
        assert set(shown.tags) == {"table", "tr", "th", "td"} and NAME in shown.text
    assert answers[0].synthetic_model and "trained on synthetic data" in Markup(answers._repr_html_()).text
    [answer] = package.diagnose(demo / "model", named, tmp_path / "reports")
    shown = Markup(answer._repr_html_())
    assert list(shown.tags) == ["iframe"] and shown.tags["iframe"]["srcdoc"] == answer.report.read_text()


@pytest.mark.parametrize(
    ("recipe", "awaited"), [("biopsy", "cache/features/*.h5"), ("biopsy-scratch-cnn", "run/*/*.progress")]
)
def test_ctrl_c_from_another_thread_stops_training_and_leaves_no_half_file(package, demo, recipe, awaited, tmp_path):
    """The thread could not run if the job held the GIL, and the job would take hours if it did not stop."""

    def interrupt():
        while not over.wait(0.01):
            if any(tmp_path.glob(awaited)):
                return os.kill(os.getpid(), signal.SIGINT)

    over = threading.Event()
    settings = {"train.epochs": 10_000, "train.patience": 0, "encoder.input": 64}
    endless = package.Recipe(recipe, settings, encoder="seeded")
    # A job in the background of a shell starts with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            package.train(demo / "synthetic-train.csv", tmp_path / "run", endless, cache=tmp_path / "cache")
    finally:
        over.set()
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.glob("run/*.*")]


def test_notes_are_logged_once(package, slide, seeded, tmp_path, caplog):
    package.embed(slide, tmp_path, seeded, slide_mpp=0.6)
    [(logger, level, message)] = caplog.record_tuples
    assert (logger, level) == ("lungscope", logging.WARNING) and "using 0.6 as you asked" in message


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_read_and_encode_a_tile(package, slide, seeded, tmp_path):
    tiles = package.Slide(slide).tiles(seeded)
    features = package.encode([tiles[0]], seeded)

    def work():
        np.testing.assert_array_equal(package.encode([tiles[0]], seeded), features)

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0
