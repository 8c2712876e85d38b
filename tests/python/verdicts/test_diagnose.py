"""`gatherd diagnose`, on dumps in the NCCL backend's form. test_recipes.py has PyTorch's own."""

import json
import os
import pickle
import random
import time
from pathlib import Path

import pytest

from harness import cli

GROUPS = {"0": [0, 1, 2, 3], "1": [0, 1], "2": [2, 3]}


def entry(group, number, state="scheduled", name="all_reduce", **more):
    return {
        "process_group": (group, ""),
        "pg_id": min(int(group), 1),
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": number,
        "p2p_seq_id": 0,
        "is_p2p": False,
        "state": state,
        "retired": state == "completed",
        "time_created_ns": time.time_ns() - 60 * 10**9,
        "timeout_ms": 600_000,
        "input_sizes": [[4]],
        "input_dtypes": ["Float"],
    } | more


def write(entries_by_rank, name="rank_{}", completed=None):
    for rank, entries in entries_by_rank.items():
        own = {key: ranks for key, ranks in GROUPS.items() if rank in ranks}
        counters = (completed or {}).get(rank, ())
        dump = {
            "pg_config": {key: {"desc": "", "ranks": str(ranks)} for key, ranks in own.items()},
            "pg_status": {str(i): {"last_completed_collective": n} for i, n in enumerate(counters)},
            "entries": entries,
        }
        path = Path(name.format(rank))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(json.dumps(dump).encode() if name.endswith("json") else pickle.dumps(dump))


def hang_of(late):
    return {
        rank: [entry("0", 6, "completed"), *([] if rank == late else [entry("0", 7)])]
        for rank in range(4)
    }


def gist(*paths):
    result = cli("diagnose", "--json", *paths)
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == (3 if findings else 0), result.stderr
    return [(one["kind"], one["ranks"], one["certain"]) for one in findings]


@pytest.mark.parametrize("name", ["out/comm_traces/rank_{}", "out/_dump_{}", "out/trace{}.json"])
def test_dumps_are_found_among_other_files(name):
    write(hang_of(2), name)
    Path("out/config_1.json").write_text('{"lr": 1}')
    Path("out/log_0").write_text("connected\nto all\n")
    Path("out/optimizer_100.pkl").write_bytes(pickle.dumps(Path()))
    assert gist("out") == gist(*map(name.format, range(4))) == [("stuck", [2], True)]
    assert cli("diagnose", "out").stderr == ""


def test_a_job_in_which_all_has_finished_is_healthy():
    write({rank: [entry("0", 6, "completed")] for rank in range(4)})
    assert gist(".") == []


def test_a_missing_or_damaged_dump_is_named_and_the_others_are_used():
    write(hang_of(2))
    Path("rank_1").write_bytes(Path("rank_1").read_bytes()[:90])
    assert gist(".") == [("stuck", [2], True)]
    assert "rank_1 is left out" in cli("diagnose", ".").stderr
    write(hang_of(3))
    os.remove("rank_3")
    assert gist(".") == [("stuck", [3], True)]
    assert "no dump of rank 3" in cli("diagnose", ".").stderr


def test_counters_show_how_far_a_dump_of_unfinished_entries_has_come():
    # Rank 3 has finished what rank 2 has not, so its dump has no entry of their group.
    entries = {rank: [entry("0", 7)] for rank in range(4)} | {2: [entry("2", 40), entry("0", 7)]}
    write(entries, completed={0: (6, 40), 1: (6, 40), 2: (6, 39), 3: (6, 40)})
    assert gist(".") == [("stuck", [2], True)]


def test_the_parts_of_a_finished_batch_are_no_waits():
    entries = hang_of(2)
    part = entry("2", 0, name="recv 0<-1", is_p2p=True, p2p_seq_id=1)
    entries[2][:0] = [part, entry("2", 0, "completed", "coalesced", is_p2p=True, p2p_seq_id=1)]
    write(entries)
    assert gist(".") == [("stuck", [2], True)]


@pytest.mark.parametrize(
    "content", [b"cos\nmkdir\n(Vran\ntR.", b"\x80\x04\x8c\x02os\x8c\x05mkdir\x93\x8c\x03ran\x85R."]
)
def test_a_pickle_of_more_than_data_is_refused_and_not_run(content):
    write(hang_of(2))
    Path("rank_1").write_bytes(content)
    result = cli("diagnose", ".")
    assert (result.returncode, result.stdout) == (1, "") and "rank_1 is refused" in result.stderr
    assert not Path("ran").exists()
    pickle.loads(content)
    assert Path("ran").exists()


def test_what_cannot_be_diagnosed_is_an_error_that_says_why():
    def error(*paths):
        result = cli("diagnose", *paths)
        assert result.returncode == 1
        return result.stderr

    assert "no flight-recorder dump" in error(".")
    assert "No such file" in error("absent")
    with open("huge_0", "wb") as file:
        file.truncate(2**28 + 1)
    assert "over the limit of 256 MiB" in error("huge_0")
    write(hang_of(2), "a/rank_{}")
    write(hang_of(1), "b/rank_{}")
    assert "both dumps of rank" in error("a", "b")
    assert cli("diagnose").returncode == 2


def test_no_damage_to_a_dump_crashes_the_command():
    choose = random.Random(0)
    write(hang_of(2), "rank_{}.json")
    whole = Path("rank_0.json").read_bytes()
    for rank in range(4, 300):
        at = choose.randrange(1, len(whole))
        damaged = whole[:at] + bytes([choose.choice(b'-019"[x')]) + whole[at + 1 :]
        Path(f"rank_{rank}.json").write_bytes(damaged.replace(b"2, 3]", b"2, %d]" % rank))
    result = cli("diagnose", ".")
    assert result.returncode == 3 and "is left out" in result.stderr
