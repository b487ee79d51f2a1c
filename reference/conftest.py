"""Fixtures for the checks against real data and independent implementations."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target" / "release"
# With the date below, cargo would compile the C libraries again, and all that depends on them.
BUILD_ENVIRONMENT = dict(os.environ)
# A model records its date, which must not change between two runs that are compared.
os.environ["SOURCE_DATE_EPOCH"] = "1800000000"
# Results must not depend on this machine's devices. The tests of those name their own ONNX Runtime.
os.environ["LUNGSCOPE_ONNXRUNTIME"] = os.devnull
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder with the wheel installed."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "maturin", "build", "--release", "-o", folder]
    subprocess.run(command, cwd=ROOT, env=BUILD_ENVIRONMENT, check=True)
    [wheel] = folder.glob("lungscope-*-abi3-*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, wheel], check=True)
    return folder


@pytest.fixture(scope="session")
def package(site, cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site))
        patch.setenv("LUNGSCOPE_CACHE", str(cache))
        yield importlib.import_module("lungscope")


@pytest.fixture(scope="session")
def demo(package, site, tmp_path_factory):
    """The demo's folder, made by the wheel's own command."""
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run([site / "bin" / "lungscope", "demo", "-o", folder], cwd=folder, check=True)
    return folder


def contents(folder):
    """A job's files, less the one that says where its cases and its cache are."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "sources.jsonl")
    return {path.relative_to(folder): path.read_bytes() for path in files}
