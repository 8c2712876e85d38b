import math
import os
import re
import time

import pytest

import gatherd
from harness import ROOT, cli, error_of


def test_a_row_has_the_mean_the_max_and_the_slowest_rank_per_use(job):
    def body(w):
        start = time.monotonic()
        for _ in range(2):
            with w.timer("data"):
                time.sleep(0.3 * w.rank)
        elapsed = time.monotonic() - start
        w.log({}, step=0)
        w.log({"x": 1}, step=1)
        return elapsed / 2

    job.start_chief("--per-rank", "timer/*")
    upper_bounds = job.run_threads(2, body)
    first, second = job.rows()
    fast, slow = first["per_rank"]["timer/data"]
    assert fast <= upper_bounds[0] and 0.3 <= slow <= upper_bounds[1]
    assert first["metrics"] == {
        "timer/data/mean": pytest.approx((fast + slow) / 2),
        "timer/data/max": slow,
        "timer/data/slowest_rank": 1,
        "timer/data/seconds": pytest.approx(fast + slow),
    }
    assert second["metrics"] == {"x": 1}


def test_a_timer_nests_lets_exceptions_pass_and_has_limits(job, capfd):
    with job.connect() as w:
        outer = w.timer("outer")
        with pytest.raises(KeyError), outer, outer:
            raise KeyError
        assert isinstance(error_of(w.timer("x" * 2000).__enter__), gatherd.InvalidArgument)
        for name in range(300):
            with w.timer(str(name)):
                pass
        w.log({}, step=0)
    assert (
        len(job.rows()[0]["metrics"]) == 4 * 256 and "timer/outer/max" in job.rows()[0]["metrics"]
    )
    assert "skipped a timer" in capfd.readouterr().err


def test_the_first_nan_is_named_with_rank_and_step_also_from_reduce(job):
    def body(w):
        for step in range(5):
            value = math.nan if step >= 2 and w.rank == 1 else 1
            w.log({"loss": value}, step=step)
            w.reduce({"acc": value}, step=step + 10, phase="val")

    job.run_threads(2, body)
    warnings = sorted(
        line.split(" ", 2)[2].split(" (")[0]
        for line in job.chief_log().splitlines()
        if "is NaN" in line
    )
    assert warnings == [
        '"acc" is NaN for the first time, at step 12 of phase "val", on rank 1',
        '"loss" is NaN for the first time, at step 2 of phase "train", on rank 1',
    ]


@pytest.mark.parametrize("slowed_rank", [1, None])
def test_a_ddp_run_names_its_straggler_once_and_none_if_it_has_none(job, preloaded, slowed_rank):
    # The example as it is, but for a slow disk under one rank's data.
    script = f"""if True:
        import ddp, time
        make_batch = ddp.make_batch
        def slowly(step, rank):
            time.sleep(0.05 * (rank == {slowed_rank}))
            return make_batch(step, rank)
        ddp.make_batch = slowly
        ddp.main()"""
    command = [
        "env",
        f"PYTHONPATH={ROOT / 'examples'}:{os.environ.get('PYTHONPATH', '')}",
        *preloaded,
        "-c",
        script,
        "--steps",
        60,
    ]
    result = cli("run", "-n", 2, "--dir", job.dir, "--", *command)
    assert result.returncode == 0, result.stderr
    named = re.findall(r'rank (\d) .* is a straggler: it stays slower in "(.*)"', job.chief_log())
    assert named == ([("1", "timer/data")] if slowed_rank else [])
