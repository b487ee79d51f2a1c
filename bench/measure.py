"""Runs one program and measures it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RELEASE = Path(__file__).resolve().parent.parent / "target" / "release"


@dataclass
class Run:
    seconds: float
    megabytes: float
    output: str

    def json(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def run(*command: object) -> Run:
    """Times the whole process. GNU time measures its peak memory, since a direct child inherits Python's peak."""
    print(*command, file=sys.stderr)
    # OPENBLAS_ variables work round an old BLAS that misidentifies the processor, and would slow the peers down.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    with tempfile.NamedTemporaryFile("r") as memory:
        timed = ["/usr/bin/time", "-f", "%M", "-o", memory.name, *map(str, command)]
        start = time.perf_counter()
        done = subprocess.run(timed, capture_output=True, text=True, env=environment)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise SystemExit(done.stderr)
        return Run(seconds, int(memory.read()) / 1024, done.stdout)


def lungscope(*arguments: object) -> Run:
    return run(RELEASE / "lungscope", *arguments)


def example(name: str, *arguments: object) -> Run:
    return run(RELEASE / "examples" / name, *arguments)


def peer(job: str, *arguments: object) -> Run:
    return run(sys.executable, Path(__file__).with_name("peers.py"), job, *arguments)
