"""`embed` and `train` on a real Slurm, beside a local run."""

import os
import re
import shutil
import signal
import sys

import pytest
import slurm
from conftest import RELEASE, contents
from onnx_runtime import SOFTWARE_GPU
from slurm import until

# A name with every kind of character that a shell or Slurm would expand if it were not quoted.
ODD = "a b'c\"$(touch hacked)`touch hacked`%j\\;µ"
METHOD = ["--encoder=seeded", "--set=split.folds=2", "--set=split.by_site=false"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm.cluster(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture
def lab(demo, tmp_path):
    """A folder with 16 of the demo's slides, and their sheet."""
    folder = tmp_path / ODD
    (folder / "slides").mkdir(parents=True)
    header, *rows = (demo / "synthetic-train.csv").read_text().splitlines()[:17]
    for row in rows:
        shutil.copy(demo / row.split(",")[0], folder / "slides")
    (folder / "sheet.csv").write_text("\n".join([header, *rows]))
    return folder


@pytest.fixture
def start(cluster, lab):
    return lambda *arguments: cluster.start(RELEASE / "lungscope", *arguments, "--cache=cache", cwd=lab)


def finish(process, status=0):
    results, messages = process.communicate(timeout=300)
    assert process.returncode == status, messages
    return results, messages


def submissions(messages):
    return re.findall(r"submitted (.*)\.", messages)


def test_embed_gives_a_local_runs_files_and_its_error_for_a_damaged_slide(start, lab, tmp_path):
    (lab / "slides" / "damaged.svs").write_text("no slide")
    embed = ["embed", "slides", "-o", "out", *METHOD]
    expected_results, expected_error = finish(start(*embed), 1)
    (lab / "out").rename(lab / "local")
    shutil.rmtree(lab / "cache")
    results, messages = finish(start(*embed, "--slurm", "--tasks=3", "--sbatch", f"--comment={ODD}"), 1)
    assert submissions(messages) == ["17 slides, as 3 tasks", "1 slide again, as 1 task"]
    assert results == expected_results and messages.endswith(expected_error)
    assert contents(lab / "out") == contents(lab / "local")
    assert not [*tmp_path.rglob("hacked"), *lab.glob("cache/cluster/*")]


def test_a_task_killed_midway_is_submitted_again_and_the_model_is_a_local_runs(cluster, start, lab):
    train = ["train", "sheet.csv", "--recipe=biopsy-scratch-cnn", *METHOD, "--set=encoder.input=64"]
    train += ["--set=train.epochs=100", "--set=train.patience=0"]
    running = start(*train, "-o", "shared", "--slurm", "--tasks=4", "--sbatch=--cpus-per-task=1")
    until(lambda: any(lab.glob("shared/*/*.progress")), "a first epoch")
    victim = cluster.tasks("running")[0]
    cluster.ask("scancel", "--signal=KILL", "--full", victim)
    _, messages = finish(running)
    assert submissions(messages) == ["16 slides, as 4 tasks", "2 folds, as 2 tasks", "1 fold again, as 1 task"]
    assert "ended early" in messages and messages.count("resuming after epoch 100") == 2
    shutil.rmtree(lab / "cache")
    finish(start(*train, "-o", "local"))
    assert contents(lab / "shared") == contents(lab / "local")


def test_python_submits_heads_and_gets_a_local_runs_model(package, cluster, start, lab):
    script = """
import lungscope
recipe = lungscope.Recipe("biopsy", {"split.folds": 2, "split.by_site": False}, "seeded")
lungscope.train("sheet.csv", "shared", recipe, slurm=lungscope.Slurm(["--cpus-per-task=2"], tasks=2))
"""
    _, messages = finish(cluster.start(sys.executable, "-c", script, cwd=lab))
    assert submissions(messages)[-1] == "2 folds, as 2 tasks"
    finish(start("train", "sheet.csv", "-o", "local", *METHOD))
    assert contents(lab / "shared") == contents(lab / "local")


def test_ctrl_c_cancels_the_array(cluster, start, lab):
    waiting = start("embed", "slides", "-o", "out", *METHOD, "--slurm", "--sbatch=--hold")
    assert len(until(lambda: cluster.tasks("pending"), "the array")) == 16
    waiting.send_signal(signal.SIGINT)
    assert "stopped" in finish(waiting, 2)[1]
    assert not cluster.tasks("pending,running") and not contents(lab / "out")


def test_slurms_refusal_and_a_task_that_always_dies_are_explained(start, lab):
    embed = ["embed", "slides", "-o", "out", *METHOD, "--slurm", "--tasks=1"]
    assert "invalid partition" in finish(start(*embed, "--sbatch=--partition=none"), 2)[1]
    # In another working directory the tasks cannot find the slides, so every attempt fails.
    _, messages = finish(start(*embed, f"--sbatch=--chdir={lab.parent}", "--set=tiles.mpp=1"), 1)
    assert len(submissions(messages)) == 2 and messages.count("is not among the inputs that the node can read") == 16
    _, messages = finish(start("train", "sheet.csv", *embed[2:], f"--sbatch=--chdir={lab.parent}"), 2)
    assert len(submissions(messages)) == 3
    assert re.search("task 0 ended early .failed., with error: sheet.csv: cannot be read.* After 3 attempts", messages)
    assert len([*lab.glob("cache/cluster/*/0.log")]) == 1


def test_tasks_get_the_nodes_cores_and_a_time_limit_and_say_why_they_wait(cluster, start):
    waiting = start("embed", "slides", "-o", "out", *METHOD, "--slurm", "--tasks=1", "--sbatch=--hold")
    assert "submitted" in waiting.stderr.readline() and "1 pending (JobHeld" in waiting.stderr.readline()
    assert cluster.ask("squeue", "--noheader", "--format=%c %l") == ["4", "8:00:00"]
    waiting.send_signal(signal.SIGINT)
    finish(waiting, 2)


def test_a_job_that_can_never_start_is_cancelled_with_slurms_reason(cluster, start):
    too_long = ["--sbatch=--partition=short", "--sbatch=--time=60", "--sbatch=-c1"]
    _, messages = finish(start("embed", "slides", "-o", "out", *METHOD, "--slurm", *too_long), 2)
    assert "can never start (PartitionTimeLimit)" in messages and not cluster.tasks("pending")


def test_a_failing_squeue_is_shown_and_seldom_asked(cluster, lab):
    (lab / "bin").mkdir()
    (lab / "bin/squeue").write_text(
        "#!/bin/sh\necho asked >>asked\necho 'Unable to contact the controller' >&2\nexit 1\n"
    )
    (lab / "bin/squeue").chmod(0o755)
    embed = [RELEASE / "lungscope", "embed", "slides", "-o", "out", *METHOD, "--cache=cache", "--slurm", "--tasks=1"]
    running = cluster.start("env", f"PATH=bin:{os.environ['PATH']}", *embed, "--sbatch=--hold", cwd=lab)
    assert "submitted" in running.stderr.readline() and "Unable to contact the controller" in running.stderr.readline()
    assert (lab / "asked").read_text() == "asked\n"
    cluster.ask("scontrol", "release", cluster.tasks("pending")[0])
    finish(running)


def test_tasks_use_the_gpus_that_they_book_and_the_submitter_needs_none(cluster, lab):
    """Only the tasks can see the software adapter."""
    on_nodes = ",".join(f"{name}={value}" for name, value in SOFTWARE_GPU.items())
    train = [
        RELEASE / "lungscope",
        "train",
        "sheet.csv",
        "-o",
        "run",
        *METHOD,
        "--set=encoder.input=32",
        "--cache=cache",
    ]
    slurm = ["--slurm", "--tasks=1", "--sbatch=--gres=gpu:1", f"--sbatch=--export=ALL,{on_nodes}"]
    _, messages = finish(cluster.start("env", f"LUNGSCOPE_ONNXRUNTIME={sys.prefix}", *train, *slurm, cwd=lab))
    assert submissions(messages) == ["16 slides, as 1 task", "2 folds, as 1 task"]
    features = [path.read_bytes() for path in lab.glob("cache/features/*.h5")]
    assert len(features) == 16 and all(b"through WebGPU" in file for file in features)
