import io
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import gatherd
from gatherd._cache import cache, updating
from harness import cli
from hosts import Host


@pytest.fixture(autouse=True)
def small_parts_and_a_fine_clock(monkeypatch):
    monkeypatch.setattr(updating, "BYTES_PER_PART", 4000)
    monkeypatch.setattr(cache, "_COARSEST_TICK_SECONDS", 0.02)


def rows_of(steps, value=0.5, **fields):
    return [{"step": step, "metrics": {"loss": value, "n": step}} | fields for step in steps]


def losses(dir):
    return gatherd.table(dir).set_index("step")["loss"].to_dict()


def random_history(choose):
    """Rewinds, laps, resumes, minorities, guests, and rows that are late or amend."""
    for attempt in range(3):
        steps, passes = {"train": choose.choice([0, 7, 20]), "val": 0}, {"train": {}, "val": {}}
        for time in range(choose.randrange(20, 90)):
            phase = choose.choice(["train"] * 4 + ["val"])
            if choose.random() < 0.06:
                number, left = passes[phase].get("pass", 0) + 1, steps[phase]
                passes[phase] = {"pass": number, "left": left, "again": choose.random() < 0.8}
                steps[phase] = choose.choice([-1, max(0, left - 6), max(0, left - 2)])
            steps[phase] += choose.choice([1, 1, 1, 2])
            keys = choose.choice([["a", "b"], ["a", "b"], ["a"], ["b", "c"], ["c"]])
            values = {key: choose.choice([choose.random()] * 4 + [3, None, "NaN"]) for key in keys}
            row = {"time": 100.0 * attempt + time, "attempt": attempt, "phase": phase, "ranks": 4}
            row |= passes[phase] | {"step": steps[phase], "metrics": values}
            earlier = {"step": max(0, steps[phase] - choose.randrange(5))}
            odd = [{"late": True} | earlier, {"amends": True} | earlier, {"ranks": 1}]
            odd += [{"ranks": 0, "guests": 1} | earlier, {"source": "reduce"}]
            yield row | choose.choice(odd + [{}] * 15)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GATHERD_SEEDS", "12"))))
def test_a_cache_that_grows_with_its_run_equals_export_at_every_stage(job, seed):
    choose = random.Random(seed)
    rows = list(random_history(choose))
    while rows:
        count = choose.choice([1, 1, 2, 5, 40])
        job.write_rows(rows[:count])
        del rows[:count]
        exported = io.StringIO(cli("export", job.dir).stdout)
        expected = pd.read_csv(exported)
        table = gatherd.table(job.dir)
        table = table.astype(dict.fromkeys({"a", "b", "c"} & {*table}, float))
        pd.testing.assert_frame_equal(table, expected, check_exact=True, check_dtype=False)
    assert len(list((job.dir / "cache").glob("*.rows.parquet"))) <= 9


def test_what_was_read_before_is_not_read_again(job, monkeypatch):
    monkeypatch.setattr(updating, "_SMALL_BYTES", 1000)
    job.write_rows(rows_of(range(500)))
    losses(job.dir)
    old = {*(job.dir / "cache").glob("*.parquet")}
    job.write_rows(rows_of([497], 0.25, amends=True) + rows_of([500]))
    assert losses(job.dir) == dict.fromkeys(range(501), 0.5) | {497: 0.25}
    assert len(old) > 30 and old < {*(job.dir / "cache").glob("*.parquet")}


@pytest.mark.parametrize("appended", [[], [200]])
def test_an_edit_that_keeps_the_size_and_the_time_is_seen(job, appended):
    job.write_rows(rows_of(range(200)))
    path = job.dir / "metrics.jsonl"
    before = path.stat()
    for value in (0.1, 0.2, 0.3):
        losses(job.dir)
        with path.open("r+b") as file:
            file.seek(path.read_bytes().index(b'"loss": ') + 8)
            file.write(str(value).encode())
        job.write_rows(rows_of(appended))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert losses(job.dir)[0] == value


def test_a_copy_and_its_original_go_their_own_ways(job):
    job.write_rows(rows_of(range(100)))
    losses(job.dir)
    copy = shutil.copytree(job.dir, "copy")
    job.write_rows(rows_of([100], 1.0))
    with open("copy/metrics.jsonl", "a") as file:
        file.write((job.dir / "metrics.jsonl").read_text().splitlines()[-1].replace("1.0", "2.0"))
    assert (losses(job.dir)[100], losses(copy)[100]) == (1, 2)


def test_half_a_line_waits_for_its_other_half_and_a_shorter_record_is_read_anew(job, capsys):
    job.write_rows(rows_of(range(3)))
    path = job.dir / "metrics.jsonl"
    whole = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n")
    for size, steps in ((-30, 2), (-4, 3), (-3, 3), (None, 3), (150, 1)):
        path.write_bytes(whole[:size])
        assert list(losses(job.dir)) == list(range(steps))
    path.write_bytes(b"torn\n" + whole)
    for _ in range(2):
        capsys.readouterr()
        assert len(losses(job.dir)) == 3
        assert "left out 1 line of" in capsys.readouterr().err


@pytest.mark.parametrize("damage", ["removed", "emptied", "halved", "flipped"])
def test_a_damaged_cache_is_made_again(job, damage):
    job.write_rows(
        [*rows_of(range(30)), {"step": 30, "metrics": {"loss": 0.5}, "text": {"t": "x"}}]
    )
    for number, ending in enumerate(
        [
            "index",
            "timeline",
            *(f"{one}.parquet" for one in ("rows", "columns", "numbers", "objects")),
        ]
    ):
        losses(job.dir)
        for path in (job.dir / "cache").glob(f"*{ending}"):
            content = bytearray(path.read_bytes())
            content[min(60, len(content) // 2)] ^= 0x10
            path.write_bytes(content[: {"emptied": 0, "halved": len(content) // 2}.get(damage)])
            if damage == "removed":
                path.unlink()
        job.write_rows(rows_of([31 + number]))
        assert losses(job.dir) == dict.fromkeys(range(32 + number), 0.5)


READER = """if True:
    import os, sys, gatherd
    from gatherd._cache import parts, updating
    updating.BYTES_PER_PART, write, calls = 4000, parts.pq.write_table, iter(range(1, 10**6))
    def write_or_die(table, file, **options):
        if next(calls) == int(sys.argv[1]):
            file.write(b"PAR1"), file.flush(), os._exit(9)
        write(table, file, **options)
    parts.pq.write_table = write_or_die
    assert gatherd.table("run")["n"].tolist() == list(range(2000))"""


def test_a_reader_that_dies_while_it_writes_and_two_that_read_at_once_do_no_harm(job):
    job.write_rows(rows_of(range(2000)))
    assert subprocess.run([sys.executable, "-c", READER, "20"], check=False).returncode == 9
    for reader in [job.spawn(sys.executable, "-c", READER, "0") for _ in range(2)]:
        reader.succeed()
    assert len(losses(job.dir)) == 2000
    assert min(path.stat().st_size for path in (job.dir / "cache").glob("*.parquet")) > 4


@pytest.mark.parametrize("then", ["mount -o remount,ro /mnt", "true"])
def test_a_run_on_a_disk_that_is_read_only_or_nearly_full_is_read_and_left_alone(job, then):
    job.write_rows(rows_of(range(5)))
    host = Host(job, 0, disk="1m")
    host.run("bash", "-c", f"cp -r {job.dir} /mnt/run && {then}")
    script = "import gatherd; print(len(gatherd.table('/mnt/run')))"
    assert host.run(sys.executable, "-c", script) == "5\n"
    assert host.run("ls", "/mnt/run") == "metrics.jsonl\n"


def test_the_cache_of_a_private_record_is_private_and_a_link_in_its_place_is_not_followed(job):
    job.write_rows(rows_of(range(5)))
    (job.dir / "metrics.jsonl").chmod(0o600)
    losses(job.dir)
    assert (job.dir / "cache").stat().st_mode & 0o777 == 0o700
    shutil.rmtree(job.dir / "cache")
    Path("elsewhere").mkdir()
    (job.dir / "cache").symlink_to("../elsewhere")
    assert len(losses(job.dir)) == 5 and os.listdir("elsewhere") == []


def test_how_an_earlier_attempt_ended_can_change_what_is_current(job):
    job.write_rows(rows_of(range(5)) + rows_of(range(3), 0.25, attempt=1))
    for outcome, rows in (("completed", 8), ("failed", 3)):
        seats = {"world_size": 1, "started": 1, "ranks": [{"rank": 0, "state": "closed"}]}
        attempts = [seats | {"attempt": number, "outcome": outcome} for number in range(2)]
        (job.dir / "run.json").write_text(json.dumps({"format": 3, "attempts": attempts}))
        assert len(gatherd.table(job.dir)) == rows
