"""Fixtures for the checks against real data and independent implementations."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target" / "release"


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("LUNGSCOPE_DATA", ROOT.parent / "shared" / "data"))
    assert folder.is_dir(), f"{folder} is missing: set LUNGSCOPE_DATA to the folder of real test data"
    return folder


@pytest.fixture(scope="session")
def example():
    """Runs a crate's example program, built by `cargo build --release --examples`, and returns what it prints."""

    def run(name, *arguments, stdin=None, env=None):
        command = [RELEASE / "examples" / name, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=os.environ | (env or {}))
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def lungscope(cache):
    """Runs the release binary with a cache of its own, checks its exit status, and returns the finished process."""

    def run(*arguments, status=0):
        command = [RELEASE / "lungscope", *map(str, arguments), "--cache", cache]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run
