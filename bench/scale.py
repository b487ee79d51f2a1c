"""Times each job on a small input, a usual one and ten times that, through the command and through Python."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import Run, lungscope, run

LABELS = ["benign", "ADC", "SCC"]
CASES = [100, 1_000, 10_000]
TILES = 32
WIDTH = 64
COLUMNS = 100


def write_cohort(folder: Path, name: str, cases: int) -> None:
    """Bags with their sheet, a table of features, and a hundred predictions for each case."""
    random = np.random.default_rng([cases, len(name)])
    (folder / name).mkdir(parents=True)
    sheet = ["path,label,patient,site"]
    table = ["patient,label," + ",".join(f"f{at}" for at in range(COLUMNS))]
    for case in range(cases):
        bag = random.normal(size=(TILES, WIDTH)).astype(np.float32)
        label = case % 3
        bag[::3, label] += 1.5
        np.save(folder / name / f"{case}.npy", bag)
        sheet.append(f"{name}/{case}.npy,{LABELS[label]},{name}-{case},site-{case % 7}")
        row = random.normal(size=COLUMNS) + (np.arange(COLUMNS) < 10) * (case % 2)
        table.append(f"{name}-{case},{LABELS[1 + case % 2]}," + ",".join(f"{value:.4f}" for value in row))
    truth = random.integers(3, size=100 * cases)
    scores = random.dirichlet([1, 1, 1], len(truth)) + np.eye(3)[truth] / 2
    predictions = ["case,patient,label," + ",".join(f"p_{label}" for label in LABELS)] + [
        f"{row},{row // 10},{LABELS[truth[row // 10]]},{a:.5f},{b:.5f},{c:.5f}"
        for row, (a, b, c) in enumerate(scores / 1.5)
    ]
    for suffix, lines in [("", sheet), ("-table", table), ("-predictions", predictions)]:
        (folder / f"{name}{suffix}.csv").write_text("\n".join(lines) + "\n")


def python(call: str, *paths: Path) -> Run:
    return run(sys.executable, "-c", f"import lungscope, sys; paths = sys.argv[1:]; lungscope.{call}", *paths)


def jobs(folder: Path) -> Iterator[tuple[str, Run]]:
    old = folder / "cohort.csv"
    new = folder / "new.csv"
    model = folder / "model"
    out = folder / "out"
    yield "`inspect`, a sheet", lungscope("inspect", old)
    yield "`train`, attention", lungscope("train", old, "-o", model, "--set", "train.epochs=2")
    recipe = "lungscope.Recipe('biopsy', {'train.epochs': 2})"
    yield "the same in Python", python(f"train(*paths, {recipe}, overwrite=True)", old, model)
    yield "`evaluate`", lungscope("evaluate", model, new, "-o", folder / "test")
    yield "the same in Python", python("evaluate(*paths)", model, new, folder / "test")
    yield "`diagnose`, with reports", lungscope("diagnose", model, new, "-o", out)
    shutil.rmtree(out)
    yield "the same in Python", python("diagnose(*paths)", model, new, out)
    table = folder / "cohort-table.csv"
    yield "`train`, a table of features", lungscope("train", table, "--recipe", "ct-radiomics", "-o", folder / "table")
    for name in ["first", "second"]:
        scored = lungscope("score", folder / "cohort-predictions.csv", "-o", folder / name)
    yield "`score`, 100 rows a case", scored
    yield "`compare`, two such runs", lungscope("compare", folder / "first", folder / "second", "-o", folder / "both")


def table(work: Path, sizes: list[int]) -> Iterator[str]:
    columns = []
    for cases in sizes:
        for name in ["cohort", "new"]:
            write_cohort(work / str(cases), name, cases)
        columns.append(list(jobs(work / str(cases))))
    yield "| Job | " + " | ".join(f"{cases:,} cases" for cases in sizes) + " |"
    yield "|---|" + "--:|" * len(sizes)
    for row in zip(*columns, strict=True):
        yield (
            f"| {row[0][0]} | "
            + " | ".join(f"{cost.seconds:.2f} s, {cost.megabytes:,.0f} MB" for _, cost in row)
            + " |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=CASES, help="the sizes of cohort to time")
    with tempfile.TemporaryDirectory() as work:
        print(*table(Path(work), parser.parse_args().cases), sep="\n")


if __name__ == "__main__":
    main()
