"""The manual's commands that need Python. `crates/lungscope-cli/tests/command/manual.rs` runs the others."""

import shlex
import subprocess
import sys

from conftest import ROOT


def command_in(page, start):
    """The words of the one line of a page that starts in this way."""
    [line] = [line for line in (ROOT / "docs" / page).read_text().splitlines() if line.startswith(start)]
    return shlex.split(line)


def test_the_gpu_pages_wheels_are_those_that_this_suite_runs_with():
    """Without an index, pip succeeds only if all the packages are installed already."""
    pip, install, _, _, *packages = command_in("gpu.md", "pip install --target")
    subprocess.run([sys.executable, "-m", pip, install, *packages, "--no-index", "--dry-run"], check=True)


def test_the_benchmark_command_prints_the_table_of_one_part(data):
    """All the parts together would take far too long, so only a short one is run."""
    _, script, *arguments = command_in("benchmarks.md", "python bench/run.py")
    assert all((data / path).exists() for path in arguments[1::2])
    command = [sys.executable, ROOT / script, *arguments, "--only", "peak"]
    printed = subprocess.run(command, cwd=data, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.startswith("| Precision |") and "\n| f32 |" in printed
