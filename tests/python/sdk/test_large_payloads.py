import re
from pathlib import Path

import numpy as np

import gatherd
from harness import error_of

LARGE = 2**29


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_merging_half_a_gibibyte_holds_up_neither_heartbeats_nor_other_groups(job):
    rows = LARGE // 4 // 1024

    def body(w):
        embeddings = np.empty((rows, 256), np.float32)
        embeddings[:] = np.arange(w.rank * rows, (w.rank + 1) * rows)[:, None]
        side = w.group(range(4), "side")
        handle = w.merge({"e": embeddings}, async_op=True)
        del embeddings
        rounds_meanwhile = 0
        while not w.reduce({"done": gatherd.max(handle.done())}, group=side)["done"]:
            rounds_meanwhile += 1
        merged = handle.wait()["e"]
        right = all(
            np.array_equal(column, np.arange(4 * rows)) for column in (merged.min(1), merged.max(1))
        )
        return merged.shape, right, rounds_meanwhile

    chief = job.start_chief("--heartbeat-timeout", 5)
    for shape, right, rounds_meanwhile in job.run(4, body):
        assert shape == (4 * rows, 256) and right
        assert rounds_meanwhile > 10
    assert LARGE < peak_bytes(chief.pid) < 1.25 * LARGE


def test_a_round_over_the_budget_fails_everywhere_before_it_is_sent(job):
    def body(w):
        return error_of(w.allgather, bytes(2**26 * (1 + w.rank))), len(w.allgather(bytes(2**18))[1])

    chief = job.start_chief("--max-round-bytes", "1MiB")
    for error, following in job.run(2, body):
        assert isinstance(error, gatherd.TooLarge) and error.ranks == [1]
        assert "carries 192 MiB" in str(error) and "max_round_bytes is 1 MiB" in str(error)
        assert following == 2**18
    assert peak_bytes(chief.pid) < 2**26


def test_rounds_that_fit_only_one_at_a_time_take_turns(job):
    def body(w):
        groups = [w.group([0, 1], name) for name in "abcdef"]
        handles = [
            w.allreduce(np.full(2**22, w.rank + 1.0), group=group, async_op=True)
            for group in groups
        ]
        return [set(handle.wait()[:: 2**10]) for handle in handles]

    chief = job.start_chief("--max-round-bytes", "100MiB")
    assert job.run(2, body) == [[{3.0}] * 6] * 2
    assert peak_bytes(chief.pid) < 250 * 2**20


def test_a_large_allreduce_is_folded_beside_the_chiefs_loop(job):
    def threads():
        return {path.read_text() for path in Path(f"/proc/{chief.pid}/task").glob("*/comm")}

    chief = job.start_chief()
    with job.connect() as w:
        assert w.allreduce(np.ones(1000)).sum() == 1000 and "gatherd-fold\n" not in threads()
        assert w.allreduce(np.ones(2**20)).sum() == 2**20 and "gatherd-fold\n" in threads()
