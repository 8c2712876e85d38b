"""Jobs of three ranks with collectives of their own, and the verdict after they have gone."""

import json
import os
import signal
import sys

import pytest

from harness import PATIENT, cli, wait_for
from three_ranks import ON_STAND_IN, START


@pytest.mark.parametrize(
    "error",
    [
        "type('ShapeMismatch', (Exception,), {})('bad')",
        "RuntimeError('NCCL_SOCKET_IFNAME is unset')",
    ],
)
def test_an_error_that_only_sounds_like_a_peers_is_the_cause_and_is_printed_once(launcher, error):
    launcher.start(START, f"if rank == 1: raise {error}\nsync()")
    assert launcher.verdict() == [("raised", [1], True, "code")]
    status = launcher.status
    assert status["findings"][0]["hosts"] == [status["ranks"][1]["host"]]
    assert launcher.output.count("finding (") == launcher.output.count(launcher.text) == 1


def test_a_rank_that_aborts_long_before_the_timeout_is_the_cause(launcher):
    script = """
        if rank == 0: nccl_stand_in.plant("dead_link")
        work = dist.all_reduce(torch.ones(4), async_op=True)
        if rank == 2: await_finding(); os.abort()
        work.wait()"""
    launcher.start(ON_STAND_IN.format(600), script, stall_after=1.5)
    assert launcher.stop_at_end_of(2) == [("died", [2], True, "unknown")]


def test_a_rank_whose_collective_runs_out_of_memory_is_the_cause(launcher):
    script = "if rank == 2: nccl_stand_in.plant('out_of_memory')\nsync()"
    launcher.start(ON_STAND_IN.format(600), script)
    assert launcher.stop_at_end_of(2) == [("raised", [2], True, "gpu_memory")]


def test_the_error_for_which_a_watchdog_aborts_is_the_cause(launcher):
    script = """
        if rank == 2: nccl_stand_in.plant("sticky_error")
        dist.all_reduce(torch.ones(4), async_op=True)
        read() if rank == 2 else sync()"""
    launcher.start(ON_STAND_IN.format(600), script)
    assert launcher.stop_at_end_of(2) == [("died", [2], True, "gpu")]
    assert "uncorrectable ECC error" in (launcher.job.dir / "run.json").read_text()


def test_the_first_rank_that_a_watchdog_ends_is_not_blamed_for_that(launcher):
    script = """
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=2))
        if rank == 0: nccl_stand_in.plant("dead_link")
        sync()"""
    launcher.start(ON_STAND_IN.format(600), script)
    assert launcher.verdict() == [("stuck", [0, 1, 2], False, "unknown")]


def test_a_backend_of_an_unknown_name_is_read(launcher):
    script = """
        import nccl_stand_in
        nccl_stand_in.RECORDER = "nccl3"
        nccl_stand_in.register(); join(nccl_stand_in.NAME)
        w = gatherd.connect(dir='run'); train(w)
        if rank == 1: read()
        sync()"""
    launcher.start(script, stall_after=1.5)
    assert launcher.stop_at_finding() == [("stuck", [1], True, "unknown")]


def test_all_ranks_hang_in_one_read_until_they_are_stopped(launcher):
    launcher.start(START, "read()", stall_after=1)
    assert launcher.stop_at_finding() == [("stuck", [0, 1, 2], False, "unknown")]
    assert f"in read at {launcher.line_of('signal.pause')}" in launcher.text
    assert launcher.status["outcome"] == "failed"


def test_a_rank_hangs_before_the_process_group_is_made(launcher):
    script = """
        w = gatherd.connect(dir="run")
        if rank == 1: time.sleep(1.5); print("hung for longer than stall_after", flush=True); read()
        print("joining", flush=True); join()"""
    launcher.start(script, stall_after=1)
    launcher.await_output("joining", 2)
    launcher.await_output("hung", 1)
    assert launcher.stop() == [("stuck", [1], True, "unknown")]
    assert "has not entered init_process_group" in launcher.text


def test_a_rank_that_skips_a_new_group_gets_no_other_rank_blamed(launcher):
    launcher.start(START, "if rank != 2: dist.new_group([0, 1, 2])\nsync()", stall_after=1.5)
    assert launcher.stop_at_finding() == [("mismatch", [0, 1, 2], False, "code")]
    assert "new_group on ranks 0, 1" in launcher.text


def test_a_hang_and_a_later_error_are_two_findings(launcher):
    script = """
        if rank == 1: read()
        if rank == 2: await_finding(); raise OSError(28, "No space left on device")
        sync()"""
    launcher.start(START, script, stall_after=1.5)
    assert launcher.stop_at_end_of(2) == [
        ("raised", [2], True, "disk"),
        ("stuck", [1], True, "unknown"),
    ]


def test_an_error_whose_finally_waits_in_a_barrier_is_the_cause(launcher):
    script = """
        try:
            if rank == 1: raise KeyError("labels")
            sync()
        finally:
            dist.barrier()"""
    launcher.start(START, script, stall_after=1.5)
    assert launcher.stop_at_finding() == [("raised", [1], True, "code")]
    assert f"KeyError: 'labels' (in <module> at {launcher.line_of('KeyError')})" in launcher.text


def test_the_error_of_a_thread_that_a_rank_waits_for_is_told(launcher):
    script = """
        if rank == 1: threading.Thread(target=lambda: {}["shard"]).start(); read()
        sync()"""
    launcher.start(START, script, stall_after=1.5)
    assert launcher.stop_at_finding() == [("stuck", [1], True, "code")]
    assert "one of its threads has ended with KeyError: 'shard'" in launcher.text
    assert "Exception in thread" in launcher.output


def test_a_worker_of_a_data_loader_hangs(launcher):
    script = """
        def collate(batch):
            if rank == 1: os.read(os.pipe()[0], 1)
        for _ in torch.utils.data.DataLoader([1], num_workers=rank % 2, collate_fn=collate,
                                             multiprocessing_context="fork" if rank % 2 else None):
            sync()"""
    launcher.start(START, script, stall_after=1.5)
    assert launcher.stop_at_finding() == [("stuck", [1], True, "loader")]
    assert "it waits for its DataLoader" in launcher.text


def test_a_long_error_keeps_its_reason_which_comes_last(job):
    job.connect().close(ValueError(f"Caught in a worker.{' a frame' * 500} no such shard"))
    assert "Caught in a worker" in (text := job.status()["findings"][0]["text"])
    assert "no such shard" in text


def test_a_mismatch_of_sizes_has_its_line(launcher):
    launcher.start(START, "sync(4000 if rank == 1 else 4)", stall_after=1.5)
    assert launcher.stop_at_finding() == [("mismatch", [1], True, "code")]
    assert f"in sync at {launcher.line_of('dist.all_reduce')}" in launcher.text


@pytest.mark.parametrize(
    "script",
    [
        "try:\n if rank == 1: 1 / 0\n sync()\nfinally:\n w.close()",
        "w.close()\nif rank == 1: 1 / 0\nsync()",
    ],
    ids=["finally", "after"],
)
def test_an_error_around_or_after_close_fails_the_attempt(launcher, job, script):
    launcher.start(START, script)
    assert launcher.verdict() == [("raised", [1], True, "code")]
    assert "ZeroDivisionError" in launcher.text and launcher.status["outcome"] == "failed"
    assert (job.attempts()[0]["outcome"], job.attempts()[0]["failed_rank"]) == ("failed", 1)


def test_a_hang_after_close_fails_the_attempt(launcher):
    script = """
        w.close()
        dist.barrier()
        if rank == 1: read()
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.5))
        sync()"""
    launcher.start(START, script)
    launcher.ranks[0].wait(PATIENT)
    assert launcher.stop_at_end_of(2) == [("stuck", [1], True, "unknown")]
    assert "in read" in launcher.text and launcher.status["outcome"] == "failed"


@pytest.mark.parametrize(
    ("number", "handler"),
    [
        (signal.SIGINT, "pass"),
        (signal.SIGTERM, "pass"),
        (signal.SIGHUP, "pass"),
        (signal.SIGTERM, "signal.signal(15, lambda *_: (time.sleep(rank / 2), sys.exit(143)))"),
        (signal.SIGTERM, "signal.signal(15, lambda *_: (w.close(), sys.exit(143)))"),
    ],
    ids=["Ctrl-C", "SIGTERM", "hang-up", "saves", "closes"],
)
def test_a_job_that_is_stopped_from_outside_has_no_fault(launcher, number, handler):
    launcher.start(START, handler, "\nprint('ready', flush=True)\nwhile True: time.sleep(0.01)")
    launcher.await_output("ready")
    assert launcher.stop(number) == [("stopped", [0, 1, 2], True, "unknown")]
    assert launcher.status["healthy"] and launcher.status["outcome"] == "interrupted"
    assert "finding (" not in launcher.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ranks_that_are_blocked_in_a_collective_are_stopped_too(launcher, number):
    script = """
        signal.signal(15, lambda *_: sys.exit(143))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        loss = model(torch.ones(2)).sum()
        if rank == 1: time.sleep(0.3); print("ready", flush=True); read()
        print("ready", flush=True); loss.backward()"""
    launcher.start(START, script)
    launcher.await_output("ready")
    assert [kind for kind, *_ in launcher.stop(number)] == ["stopped"]


def test_a_hang_stays_the_finding_if_ctrl_c_then_leads_to_a_clean_close(launcher):
    script = "try:\n if rank == 1: read()\n sync()\nfinally:\n w.close()"
    launcher.start(START, script, stall_after=1.5)
    launcher.await_output("finding (", 1)
    assert launcher.stop(signal.SIGINT) == [("stuck", [1], True, "unknown")]


def test_ranks_that_close_for_a_timeout_are_victims_and_can_connect_again(launcher, job):
    script = """
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=2))
        if rank == 1: read()
        try: sync()
        except RuntimeError:
            w.close()
            gatherd.connect(dir=f"again{rank}", rank=0, world_size=1).close()
            os._exit(1)"""
    launcher.start(START, script)
    launcher.ranks[0].wait(PATIENT)
    assert launcher.stop_at_end_of(2) == [("stuck", [1], True, "unknown")]
    assert json.loads(cli("status", "--json", job.scratch / "again0").stdout)["healthy"]


def test_a_mismatch_that_aborts_before_completion_is_noticed_blames_no_victim(launcher, job):
    script = """
        for _ in range(4): sync()
        dist.all_reduce(torch.ones(4000 if rank == 1 else 4), async_op=True)
        print("enqueued", flush=True); read()"""
    launcher.start(ON_STAND_IN.format(600), script)
    launcher.await_output("enqueued")
    os.kill(job.status()["ranks"][0]["pid"], signal.SIGABRT)
    launcher.ranks[0].wait(PATIENT)
    assert launcher.stop() == [("mismatch", [1], True, "code")]


def test_a_rank_that_closes_for_its_error_and_then_says_no_more_is_the_cause(launcher):
    script = """
        try:
            if rank == 1: 1 / 0
            sync()
        finally:
            w.close(); read()"""
    launcher.start(START, script, stall_after=1.5)
    launcher.await_output("finding (", 1)
    launcher.ranks[1].kill()
    assert launcher.stop()[0] == ("raised", [1], True, "code")
    assert "ZeroDivisionError" in launcher.text


def test_ranks_that_cannot_handle_ctrl_c_and_are_killed_were_stopped_too(launcher):
    script = """
        if rank != 1: signal.signal(signal.SIGINT, signal.SIG_IGN)  # As in a call that blocks.
        print("ready", flush=True)
        try: read() if rank == 1 else sync()
        except KeyboardInterrupt:
            w.close(); time.sleep(1.5); print("the launcher's grace is over", flush=True); read()"""
    launcher.start(ON_STAND_IN.format(600), script)
    launcher.await_output("ready")
    launcher.ranks[1].send_signal(signal.SIGINT)
    launcher.await_output("grace is over", 1)
    assert launcher.stop(signal.SIGKILL) == [("stopped", [0, 1, 2], True, "unknown")]


def test_one_rank_that_is_told_to_stop_is_a_fault(launcher):
    launcher.start(START, "if rank == 1: os.kill(os.getpid(), 15); read()\nsync()")
    assert launcher.verdict() == [("died", [1], True, "unknown")]


@pytest.mark.parametrize("others", ["read()", "w = gatherd.connect(); read()"])
def test_a_rank_that_exits_before_it_connects_is_named_by_the_launcher(launcher, job, others):
    assert launcher.run(f"if rank == 1: sys.exit(1)\n{others}") == [
        ("raised", [1], True, "unknown")
    ]
    assert "exited with code 1" in launcher.text and job.attempts()[0]["outcome"] == "failed"


def test_the_launcher_adds_the_code_of_a_hard_exit(launcher):
    assert launcher.run(START, "if rank == 1: os._exit(3)\nsync()") == [
        ("died", [1], True, "unknown")
    ]
    assert launcher.text.count("exited with code 3") == 1


def test_a_restarted_run_is_healthy_and_tells_of_its_earlier_attempt(launcher, job):
    launcher.start(START, "if rank == 1: os.kill(os.getpid(), 9)\nsync()")
    assert launcher.verdict() == [("died", [1], True, "unknown")]
    job.run_threads(3, lambda w: w.barrier())
    status = job.status()
    assert status["healthy"] and status["attempt"] == 1
    assert status["earlier_attempts"][0]["findings"] == launcher.status["findings"]
    assert "attempt 0 failed: rank 1" in cli("status", job.dir).stdout
    first = job.status("--attempt", 0, "--stacks")
    assert first["outcome"] == "failed" and first["findings"] == launcher.status["findings"]
    assert first["stacks"] and "stacks" not in job.status("--stacks")
    assert "has no attempt 7; its last is 1" in cli("status", "--attempt", 7, job.dir).stderr


def test_errors_are_judged_by_their_class_and_chain(job):
    import torch
    import torch.distributed as dist

    def chained(outer, inner):
        outer.__context__ = inner
        return outer

    lost = RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")
    cases = [
        (torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered"), "own", "gpu"),
        (RuntimeError("CUDA error: uncorrectable NVLink error detected"), "own", "gpu"),
        (torch.AcceleratorError("CUDA error: device-side assert triggered"), "own", "code"),
        (torch.AcceleratorError("CUDA error: unspecified launch failure"), "own", "unknown"),
        (ValueError("no column 'CUDA ECC error'"), "own", "code"),
        (chained(SystemExit(1), torch.OutOfMemoryError("no room")), "own", "gpu_memory"),
        (MemoryError(), "own", "host_memory"),
        (RuntimeError("PytorchStreamWriter failed writing file data/0"), "own", "disk"),
        (RuntimeError("PytorchStreamReader failed reading zip archive"), "own", "disk"),
        (RuntimeError("basic_ios::clear: iostream error"), "own", "disk"),
        (RuntimeError("[gloo/transport] Unable to find address for: ib0"), "own", "network"),
        (dist.DistBackendError("ncclRemoteError: NET/IB: Got completion"), "peer", "network"),
        (chained(ValueError("could not save"), lost), "peer", "unknown"),
        (RuntimeError("Got an error in the callback: SystemExit: 143\n\nAt:"), "stop", "unknown"),
        (RuntimeError("Got an error in the callback: SystemExit: 1"), "own", "code"),
        (chained(KeyboardInterrupt(), lost), "stop", "unknown"),
    ]
    job.start_chief()
    for number, (error, origin, cause) in enumerate(cases):
        job.connect().close(error)
        [path] = (job.dir / "incidents").glob(f"*-attempt-{number}.json")
        told = json.loads(path.read_text())["ranks"][0]["error"]
        assert (told["origin"], told["cause"]) == (origin, cause), error
        assert told["classes"][0] == type(error).__name__
    assert told["classes"] == ["KeyboardInterrupt", "RuntimeError"]


@pytest.mark.parametrize("at_a_prompt", [True, False])
def test_an_error_in_a_later_cell_leaves_the_attempt_completed(job, at_a_prompt):
    script = f"""import code, sys
if {at_a_prompt}: sys.ps1 = ">>> "
shell = code.InteractiveInterpreter()
for cell in ("import gatherd", "gatherd.connect(dir='run').close()", "1 / 0"):
    shell.runsource(cell)
if {at_a_prompt}: import os; os.kill(os.getpid(), 15)"""
    process = job.spawn(sys.executable, "-c", script)
    process.wait(PATIENT)
    assert "ZeroDivisionError" in process.output and job.status()["outcome"] == "completed"


def test_a_rank_that_closes_while_the_chief_is_dead_has_not_died(job):
    script = "import gatherd, sys; w = gatherd.connect(dir='run'); print('in', flush=True); input()"
    chief = job.start_chief()
    rank = job.spawn(sys.executable, "-c", script + "; w.close()", stdin=-1)
    wait_for(lambda: "in" in rank.output and job.attempts())
    chief.kill()
    chief.wait()
    rank.communicate(b"\n", 60)
    job.start_chief()
    job.connect().close()
    assert rank.returncode == 0
    assert [(one["outcome"], one["findings"]) for one in job.attempts()] == [("completed", [])] * 2
