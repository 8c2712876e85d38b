"""Gather and ack: nobody runs ahead, and every member gets the one outcome."""

import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gatherd
import wire
from harness import BUILT, error_of, wait_for


def test_nobody_passes_a_gather_before_the_slow_rank_has_entered_it(job):
    def body(w):
        seen = []
        for round_number in range(20):
            entered = [job_dir / f"{round_number}-{rank}" for rank in range(3)]
            if w.rank == round_number % 3:
                wait_for(lambda files=entered: sum(file.exists() for file in files) == 2)
                seen += [file.name for file in job_dir.glob(f"{round_number + 1}-*")]
            entered[w.rank].touch()
            w.barrier()
            seen += [file.name for file in entered if not file.exists()]
        return seen

    job_dir = job.scratch
    assert job.run(3, body) == [[], [], []]


def test_a_raw_client_that_runs_ahead_is_refused_and_harms_nobody(job):
    job.start_chief()
    with job.connect(0, 2) as w, wire.RawWorker(job.chief_file()["local_address"]) as raw:
        assert raw.join(1, 2)["attempt"] == 0
        for round_number, value in [(0, 3.0), (1, 1000.0)]:
            raw.send(
                wire.contribution(
                    round_number, wire.REDUCE, wire.text("x") + wire.single_mean(value)
                )
            )
        assert raw.ack() == (1, wire.REFUSED, None)

        assert w.reduce({"x": 1.0}) == {"x": 2.0}
        one_key_dict = b"\x08" + struct.pack("<I", 1) + b"\x04" + wire.text("x")
        assert raw.ack() == (0, None, one_key_dict + b"\x03" + struct.pack("<d", 2.0))

        raw.send(wire.contribution(1, wire.REDUCE, wire.text("x") + wire.single_mean(7.0)))
        assert w.reduce({"x": 1.0}) == {"x": 4.0}
        assert raw.ack()[:2] == (1, None)
        raw.leave()
    wait_for(lambda: "refused round 1 from rank 1" in job.chief_log())


def test_a_raw_client_can_log_and_a_repeated_batch_counts_once(job):
    job.start_chief()
    with wire.RawWorker(job.chief_file()["local_address"]) as raw:
        raw.join(0, 1)
        for batch in (0, 0, 1):
            raw.send(
                wire.contribution(batch, wire.LOG, wire.log_batch(batch, batch, "x", 2.5), group=0)
            )
            assert raw.ack() == (batch, None, b"")
        raw.leave()
    assert [(row["step"], row["metrics"]) for row in job.rows()] == [
        (0, {"x": 2.5}),
        (1, {"x": 2.5}),
    ]


def test_gather_metrics(job):
    def body(w):
        metrics = [{"acc": 0.5, "name": "a"}, {"acc": np.float32(0.25), "extra": [1, 2]}][w.rank]
        return w.gather_metrics(metrics, num_batches=10 * w.rank)

    lowest, other = job.run(2, body)
    assert lowest == ({"acc": [0.5, 0.25], "name": ["a", None], "extra": [None, [1, 2]]}, [0, 10])
    assert other == (None, None)


def test_a_reduce_has_written_its_row_when_it_returns(job, solo):
    for step in range(50):
        solo.reduce({"x": step}, step=step, phase="val")
        assert job.rows()[-1]["step"] == solo.latest("val")["step"] == step


def test_different_calls_are_a_mismatch_that_says_who_called_what_where(job):
    def body(w):
        errors = [
            error_of(w.barrier, "done" if w.rank == 2 else "save"),
            error_of(w.barrier) if w.rank else error_of(w.allgather, 1),
            error_of(w.reduce, {}, step=min(w.rank, 1), phase="val"),
            error_of(w.broadcast, 1, src=min(w.rank, 1)),
            error_of(w.allreduce, np.ones(2 + min(w.rank, 1))),
            error_of(w.allreduce, np.ones(2), "min" if w.rank else "max"),
        ]
        return errors, w.allgather(w.rank)

    results = job.run(3, body)
    assert len({str([str(error) for error in errors]) for errors, _ in results}) == 1
    errors, following = results[0]
    assert all(isinstance(error, gatherd.Mismatch) for error in errors)
    assert [error.ranks for error in errors] == [[2], [0], [0], [0], [0], [0]]
    assert 'ranks 0, 1 called barrier "save" at harness.py:' in str(errors[0])
    assert 'rank 2 called barrier "done" at harness.py:' in str(errors[0])
    assert "float64[2]" in str(errors[4]) and "float64[3]" in str(errors[4])
    assert following == [0, 1, 2]


@pytest.mark.parametrize(
    ("bad_call", "kind", "reason"),
    [
        (lambda w: w.allgather({1, 2}), TypeError, "cannot send an object of type set"),
        (lambda w: w.allgather(1, timeout=-1), ValueError, "timeout is -1"),
        (lambda w: w.allgather(1, tag="t" * 2000), ValueError, "the tag has 2000 bytes"),
        (lambda w: w.reduce({"x": 1}, step=1), ValueError, "both step and phase"),
        (lambda w: w.gather(1, dst=5), ValueError, "dst is 5"),
    ],
)
def test_a_call_that_fails_locally_uses_up_its_round(job, bad_call, kind, reason):
    def body(w):
        return error_of(bad_call, w) if w.rank else error_of(w.allgather, 1), w.allgather(w.rank)

    (mismatch, following), (local, _) = job.run_threads(2, body)
    assert isinstance(local, kind) and reason in str(local)
    assert isinstance(mismatch, gatherd.Mismatch) and reason in str(mismatch)
    assert (mismatch.ranks, following) == ([1], [0, 1])


def test_the_first_gather_never_loses_a_rank(job):
    def one(rank):
        with job.connect(rank, 8) as w:
            return w.allgather(rank)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(100):
            assert list(pool.map(one, range(8))) == [list(range(8))] * 8
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"] * 100


def test_groups_have_their_own_rounds_and_job_wide_ranks(job):
    def body(w):
        pair = w.group([w.rank % 2 + 2, w.rank % 2], "pair")
        for _ in range(w.rank % 2 * 3):
            w.barrier(group=pair)
        w.reduce({"x": w.rank}, step=0, phase="val", group=pair)
        return (
            w.gather(w.rank, group=pair),
            w.broadcast(w.rank, src=pair.ranks[1], group=pair),
            w.gather_metrics({}, w.rank, group=pair)[1],
            w.local_group().ranks,
            str(error_of(w.barrier, group=w.group([(w.rank + 1) % 4]))),
        )

    results = job.run(4, body)
    assert [result[:3] for result in results] == [
        ([0, 2], 2, [0, 2]),
        ([1, 3], 3, [1, 3]),
        (None, 2, None),
        (None, 3, None),
    ]
    assert results[0][3:] == ([0, 1, 2, 3], "rank 0 is not in the group of rank 1")
    by_group = {tuple(row["group"]["ranks"]): row["metrics"]["x"] for row in job.rows()}
    assert by_group == {(0, 2): 1, (1, 3): 2}


def test_local_group_waits_for_every_rank_but_needs_no_call_of_theirs(job):
    with job.connect(0, 2) as w:
        error = error_of(w.local_group, timeout=0.2)
        assert isinstance(error, gatherd.Timeout) and error.ranks == [1]
        with job.connect(1, 2):
            assert w.local_group().ranks == [0, 1]


def test_a_handle_is_done_once_everyone_has_called_and_holds_the_value_at_the_call(job):
    with job.connect(0, 2) as a, job.connect(1, 2) as b, ThreadPoolExecutor() as pool:
        array = np.ones(100_000)
        first = a.allreduce(array, async_op=True)
        array[:] = 9
        second = pool.submit(a.allgather, "a")
        assert not first.done() and not second.done()
        assert b.allreduce(np.ones(100_000)).sum() == 200_000
        assert b.allgather("b") == second.result() == ["a", "b"]
        assert first.done() and first.wait() is first.wait() and first.wait().sum() == 200_000


def test_two_threads_on_one_group_are_an_error(job):
    with job.connect(0, 2) as a, job.connect(1, 2) as b, ThreadPoolExecutor() as pool:
        calls = [pool.submit(a.barrier) for _ in range(2)]
        [refused] = wait_for(lambda: [call for call in calls if call.done()])
        assert "two threads" in str(refused.exception())
        b.barrier()
        assert sum(call.exception() is None for call in calls) == 1


def test_cpp_and_python_ranks_share_a_job(job):
    cpp = job.spawn(
        BUILT / "mixed_rank",
        env={"GATHERD_DIR": job.dir, "GATHERD_RANK": 0, "GATHERD_WORLD_SIZE": 2},
    )
    with job.connect(1, 2) as w:
        w.log({"loss": gatherd.mean(1.0, weight=99)}, step=0)
        assert w.reduce({"n": gatherd.sum(1), "v": np.array([6.0])}) == {"n": 2**53 + 1, "v": 3.0}
        assert w.allreduce(np.array([10, 20], np.float32)).tolist() == [11, 22]
        assert w.gather_metrics({"acc": 0.5}, 7) == (None, None)
        assert w.broadcast(None) == ({"acc": [0.9, 0.5]}, [40, 7])
        merged = w.merge({"id": np.array([1, 0]), "s": ["b", "repeat"]}, unique_by="id")
        assert (merged["id"].tolist(), merged["s"]) == ([0, 1, 2], ["a", "b", "c"])
        w.broadcast(0, src=1)
    assert cpp.wait(60) == 0, cpp.output
    assert job.rows()[0]["metrics"] == {"loss": 1.03}


def test_a_call_that_is_interrupted_behind_an_async_one_uses_up_its_round(job):
    def interrupted(w):
        def interrupt(*_):
            raise InterruptedError

        first = w.allgather("first", async_op=True)
        signal.signal(signal.SIGALRM, interrupt)
        for _ in range(2):
            with pytest.raises(InterruptedError):
                signal.setitimer(signal.ITIMER_REAL, 0.5)
                w.allgather("interrupted")
        print("interrupted", flush=True)
        return first.wait(), w.allgather("last")

    process = job.start(0, 2, interrupted)
    wait_for(lambda: "interrupted" in process.output)
    with job.connect(1, 2) as w:
        assert w.allgather("first") == ["first"] * 2
        for _ in range(2):
            error = error_of(w.allgather, "second")
            assert isinstance(error, gatherd.Mismatch) and "it was interrupted" in str(error)
        assert w.allgather("last") == ["last"] * 2
    assert process.result() == (["first"] * 2, ["last"] * 2)


def test_each_group_and_log_have_a_clock_for_their_rates(job):
    def body(w):
        groups, ends, rates = (w.local_group(), None), [], []
        for step in range(2):
            ends.append(time.monotonic())
            time.sleep(0.1)
            ends.append(time.monotonic())
            w.log({"r": gatherd.rate(100)}, step=step)
            rates = [w.reduce({"r": gatherd.rate(100)}, group=group)["r"] for group in groups]
        return rates, (time.monotonic() - ends[1], ends[3] - ends[2])

    results = job.run_threads(2, body)
    low, high = (sum(100 / spans[side] for _, spans in results) for side in (0, 1))
    assert all(low <= rate <= high for rate in [*results[0][0], job.rows()[1]["metrics"]["r"]])
