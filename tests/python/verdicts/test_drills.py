"""One drill of each kind: a real PyTorch job with a planted fault."""

import pytest

import drills

TELLS = {
    "kill": "its process ended without closing",
    "segfault": "died of SIGSEGV",
    "exception": "ValueError: a batch has no labels (in crash_if_planted at drill_job.py:",
    "loader": "it is in load_batch at drill_job.py:",
    "gil": "has not entered",
    "size": "all_reduce of 64 x Float on ranks",
    "leak": "its memory grew from",
    "stopped_device": "has not entered all_reduce",
    "out_of_memory": "out of memory",
    "extra_recv": "recv 2<-1",
}
SPECIAL = {
    "kill": {"launcher": "torchrun"},
    "loader": {"launcher": "torchrun", "layout": "subgroups", "size": 4},
    "exception": {"layout": "fsdp2"},
    "exit": {"closes": "never"},
    "skip": {"layout": "subgroups", "size": 4, "skipped": 0},
    "gil": {"backend": "standin"},
    "stopped_device": {"layout": "subgroups", "size": 4},
    "extra_recv": {"layout": "pipeline", "rank": 2},
}
# test_causes.py has the other faults of the drills.
FAULTS = (*TELLS, "exit", "stop", "skip", "slow", "nan", "spike", "bit")


@pytest.mark.parametrize("fault", FAULTS)
def test_the_first_finding_names_the_planted_rank(tmp_path, preloaded, fault):
    usual = {"launcher": "gatherd run", "layout": "ddp", "size": 3, "skipped": None, "delay": 0.3}
    usual |= {"backend": "standin" if fault in drills.OF_A_DEVICE else "gloo", "depth": 4}
    usual |= {"closes": "with"}
    plan = drills.plan_for(0, fault) | usual | {"rank": 1, "step": 15} | SPECIAL.get(fault, {})
    # Importing PyTorch takes longer than a drill, so only one under each launcher pays for that.
    if fault not in ("kill", "segfault"):
        plan["python"] = preloaded
    result = drills.run_drill(plan, tmp_path)
    assert result.is_right, (result.status["findings"], result.output)
    first = result.status["findings"][0]
    assert TELLS.get(fault, "") in first["text"]
    assert (first["ranks"], first["certain"]) == (
        ([1, 2], False) if fault == "extra_recv" else ([1], True)
    )
    assert result.delay is not None
    if plan["launcher"] == "gatherd run":
        assert f"finding ({first['kind']}): {first['text']}" in result.output
    if fault == "loader":
        [own] = [answer for answer in result.status["stacks"] if answer["ranks"] == [1]]
        assert "time.sleep(3600)" in own["stack"]
