"""Tables past a limit and damaged feature files are refused with their cause, and in little memory."""

import subprocess
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest
from measure import RELEASE


def run_in_100_mb(*arguments, status=2):
    command = ["/usr/bin/time", "-f", "%M", RELEASE / "lungscope", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status and int(done.stderr.split()[-1]) < 100_000, done.stderr
    return done.stdout + done.stderr


def test_a_sheet_is_read_up_to_its_limit_and_a_table_past_its_own_is_not_loaded(lungscope, tmp_path):
    """Every row has the same file name, which is the worst case for giving each case a unique id."""
    table = tmp_path / "a.csv"
    table.write_text("A title\npath,label\n" + "a.svs,ADC\n,\n" * 200_000, "utf-16")
    assert '"cases":200000' in lungscope("inspect", table, "--json").stdout
    table.write_text("label,prediction\n" + "ADC,SCC\n" * 5_000_001)
    assert "over 5000000 rows" in run_in_100_mb("score", table, "-o", tmp_path)
    table.unlink()


def test_a_sparse_workbook_is_read_and_one_that_unpacks_to_over_500_mb_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [["path", "label", "patient"], ["a.svs", "ADC", 7]]:
        book.active.append(row)
    book.active["CZZ30000"] = " "
    book.save(tmp_path / "a.xlsx")
    assert '"cases":1' in run_in_100_mb("inspect", tmp_path / "a.xlsx", "--json", status=0)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/padding.xml", bytes(501 << 20))
    assert "unpacks to over 500 MB" in run_in_100_mb("inspect", tmp_path / "a.xlsx")


@pytest.mark.parametrize("fault", ["features", "coords", "unfinished"])
def test_a_chunk_that_claims_gigabytes_or_was_never_written_is_refused(tmp_path, fault):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        for name, width in [("features", 8), ("coords", 2)]:
            rows = file.create_dataset(
                name, (4, width), "f4", chunks=(1, width) if name == fault or name[0] == "f" else None
            )
            rows[: 3 if fault == "unfinished" else 4] = np.ones(width)
    if fault != "unfinished":
        # The last node of a chunk index, whose first key starts with a chunk's stored size.
        damaged = bytearray(path.read_bytes())
        at = damaged.rindex(b"TREE\x01") + 24
        damaged[at : at + 4] = b"\xff" * 4
        path.write_bytes(damaged)
    (tmp_path / "a.csv").write_text("path,label,patient\na.h5,ADC,1\n")
    job = ["inspect", path] if fault == "coords" else ["train", tmp_path / "a.csv", "-o", tmp_path / "run"]
    assert "is damaged or was never finished" in run_in_100_mb(*job, "--cache", tmp_path)
