"""`gatherd time`, against a job's own stopwatches and against records made by hand."""

import json
import time

import pytest

import pauses
from harness import cli, wait_for


def account_of(job):
    result = cli("time", "--json", job.dir)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_each_kind_of_pause_is_found_with_its_line_and_with_the_peers_wait(job, preloaded):
    plan = {"data": 0.3, "checkpoint": 2, "evaluation": 2, "compile": 2, "steps": 14}
    plan |= {"pauses": {"checkpoint": [3], "evaluation": [6], "compile": [9]}}
    assert pauses.run_job(preloaded, job.scratch, plan, "--stall-after=600") == []
    account, truth = account_of(job), pauses.true_account(job.scratch, None)
    for kind, function in pauses.FUNCTIONS.items():
        # The rank that pauses makes up only half of the mean.
        assert account["spent"][kind] > 0.6 * truth[kind], (kind, account)
        places = [one for one in account["places"] if one["function"] == function]
        assert (places[0]["kind"], places[0]["slowest_rank"]) == (kind, int(kind == "data"))
    assert account["goodput"] == pytest.approx(
        account["spent"]["training"] / account["seconds"], abs=1e-3
    )
    first_line = cli("time", job.dir).stdout.splitlines()[0]
    assert first_line.startswith("The largest loss is ") and "paused_job.py:" in first_line


def test_importing_the_compiler_is_no_compiling(job):
    def body(w):
        # A module's own code, as the first optimizer runs it.
        path = "/site-packages/torch/_dynamo/convert_frame.py"
        exec(compile("import time; time.sleep(2)", path, "exec"), {})
        exec(compile("import time\ndef lower(): time.sleep(1)\nlower()", path, "exec"), {})

    job.run(1, body)
    spent = account_of(job)["spent"]
    assert 0 < spent["compile"] < spent["startup"]


def test_a_timer_with_a_kinds_name_counts_while_the_run_goes_on(job, solo):
    solo.log({"x": 1}, step=0)
    assert "has no account of time" in cli("time", job.dir).stderr

    def has_counted():
        time.sleep(0.2)
        answer = cli("time", "--json", job.dir).stdout
        return answer and json.loads(answer)["spent"]["evaluation"] > 0.5

    with solo.timer("evaluation"):
        wait_for(has_counted)


@pytest.mark.parametrize("line_end", ["\n", "\r\n\r\n"])
def test_hangs_redone_steps_and_the_time_between_attempts_add_up(job, line_end):
    steps = [(0, step, 110 + 10 * step) for step in range(6)]
    steps += [(1, step, 210 + 10 * (step - 3)) for step in range(3, 7)]
    job.write_rows({"attempt": a, "step": s, "time": t, "metrics": {"x": 1}} for a, s, t in steps)
    attempts = [
        {"attempt": 0, "started": 100, "ended": 180, "outcome": "failed"},
        {"attempt": 1, "started": 200, "ended": 240, "outcome": "completed"},
    ]
    usual = {"world_size": 1, "ranks": [{"rank": 0, "state": "closed"}]}
    run = {"format": 3, "attempts": [usual | one for one in attempts]}
    (job.dir / "run.json").write_text(json.dumps(run))
    place = {"file": "a\x1b.py", "line": 3, "function": "f", "kind": "data", "slowest_rank": 0}
    windows = [
        {"attempt": 0, "time": 160, "seconds": 60, "spent": {"training": 60}},
        {"attempt": 0, "time": 180, "seconds": 20, "spent": {"waiting": 20}, "hung_since": 160},
        {"attempt": 1, "time": 240, "seconds": 40, "spent": {"training": 4, "data": 36}},
    ]
    windows[-1]["places"] = [place | {"seconds": 36}]
    lines = [*map(json.dumps, windows), '{"time": 1, "torn']
    (job.dir / "time.jsonl").write_text("\ufeff" + "".join(line + line_end for line in lines))
    spent = {kind: seconds for kind, seconds in account_of(job)["spent"].items() if seconds}
    assert spent == {"training": 34, "data": 36, "redone": 30, "hung": 20, "down": 20}
    shown = cli("time", job.dir)
    assert shown.stdout.startswith("The largest loss is data: 36.0 s in f at a")
    assert "\x1b" not in shown.stdout and "left out 1 line" in shown.stderr
