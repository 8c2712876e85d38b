"""Relays that start by themselves, on hosts made of namespaces, and relays started by hand."""

import json
import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gatherd
from harness import PROGRAM, cli, error_of, wait_for
from hosts import hosts_on_a_switch

LAUNCHERS = {
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    "slurm": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES"),
}


def launch(job, hosts, body, launcher="mpi", each=2, **variables):
    """The ranks are dealt out to the hosts in turn."""
    size = each * len(hosts)
    spread = each if launcher == "mpi" else len(hosts)
    return [
        hosts[rank % len(hosts)].start(
            None,
            None,
            body,
            env=dict(zip(LAUNCHERS[launcher], (rank, size, spread), strict=True)) | variables,
        )
        for rank in range(size)
    ]


def relays_of_chief(job):
    return re.findall(r"a relay \((\w+), pid \d+\) joined", job.chief_log())


def train_until_told(w):
    """Returns how many steps all ranks have logged."""
    for step in range(10**6):
        w.log({"bits": gatherd.sum(2**w.rank)}, step=step, commit=True)
        if w.reduce({"told": gatherd.max(os.path.exists("stop"))})["told"]:
            return step + 1
        time.sleep(0.01)


def wait_for_more_rows(job):
    before = len(job.rows())
    wait_for(lambda: len(job.rows()) > before + 30, "the job to go on")


def check_whole_run(job, ranks):
    (job.scratch / "stop").touch()
    [steps] = {rank.result() for rank in ranks}
    assert [(row["step"], row["metrics"]["bits"]) for row in job.rows()] == [
        (step, 2 ** len(ranks) - 1) for step in range(steps)
    ]
    [attempt] = wait_for(lambda: "ended" in job.attempts()[0] and job.attempts())
    assert attempt["outcome"] == "completed"
    assert not [finding for finding in attempt["findings"] if finding["fault"]]


def test_levels_grow_and_outlast_a_kill_and_a_freeze(job):
    hosts = hosts_on_a_switch(job, 4)
    ranks = launch(job, hosts, train_until_told, "slurm", GATHERD_RELAY_CHILDREN=1)
    wait_for_more_rows(job)
    assert [len(host.relays()) for host in hosts] == [0, 1, 1, 1]
    [top] = (host for host in hosts if [host.name] == relays_of_chief(job))

    top.kill(*top.relays())
    wait_for_more_rows(job)
    other = next(host for host in hosts[1:] if host is not top)
    [frozen] = other.relays()
    other.kill(frozen, "STOP")
    wait_for(lambda: len(other.relays()) == 2, "another relay")
    wait_for_more_rows(job)
    other.kill(frozen, "CONT")
    wait_for_more_rows(job)

    check_whole_run(job, ranks)
    wait_for(lambda: not any(host.relays() for host in hosts), "the relays to stop")


def test_a_death_on_another_host_is_seen_with_its_last_step(job, hosts):
    def body(w):
        w.barrier()
        if w.rank == 3:
            w.log({"x": 1}, step=41)
            os.kill(os.getpid(), signal.SIGKILL)
        return error_of(w.barrier)

    ranks = launch(job, hosts, body, GATHERD_HEARTBEAT_TIMEOUT=3600)
    for rank in ranks[:3]:
        error = rank.result()
        assert isinstance(error, gatherd.RankLost) and list(error.ranks) == [3]
    wait_for(lambda: job.curve("x") == {41: 1}, "the step that was never sent")


def test_a_chief_that_is_killed_is_found_again_by_the_relays(job, hosts):
    def body(w):
        for step in range(10**6):
            w.log({"bits": gatherd.sum(2**w.rank)}, step=step, commit=True)
            if os.path.exists("stop"):
                return step
            time.sleep(0.02)

    ranks = launch(job, hosts, body)
    wait_for_more_rows(job)
    hosts[0].kill(job.chief_file()["pid"])
    wait_for(lambda: len(relays_of_chief(job)) == 2, "the relay to come back")
    wait_for_more_rows(job)
    (job.scratch / "stop").touch()
    last_steps = [rank.result() for rank in ranks]
    assert job.curve("bits") == {
        step: sum(2**rank for rank, last in enumerate(last_steps) if step <= last)
        for step in range(max(last_steps) + 1)
    }


@pytest.mark.parametrize("meeting", ["directory", "address"])
def test_a_chief_with_relays_off_has_none(job, hosts, monkeypatch, meeting):
    monkeypatch.setenv("GATHERD_TOKEN", cli("token").stdout)
    hosts[0].spawn(PROGRAM, "chief", "--dir", job.dir, "--bind", "tcp://*:7000", "--relays", "off")
    wait_for(job.chief_file)
    where = {"GATHERD_ADDRESS": "tcp://node0:7000"} if meeting == "address" else {}
    ranks = launch(job, hosts, lambda w: w.allgather(w.rank), each=1, **where)
    assert [rank.result() for rank in ranks] == [[0, 1]] * 2
    assert relays_of_chief(job) == []


def start_relay(job, name, *flags):
    relay = job.spawn(PROGRAM, "relay", "--bind", f"ipc://{job.scratch / name}", *flags)
    wait_for(lambda: "listens at" in relay.output or relay.poll() is not None)
    return relay, f"ipc://{job.scratch / name}"


def every_kind_of_call(w):
    rng = random.Random(w.rank)
    values = np.array([rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20) for _ in range(50)])
    metrics = {
        "loss": values[0],
        "weighted": gatherd.mean(values[1], weight=w.rank + 1),
        "norm": gatherd.norm(values),
        "stats": gatherd.stats(values),
        "median": gatherd.quantiles(values, q=[0.5]),
        "classes": gatherd.sum(np.arange(4) * w.rank, elementwise=True),
        "same": gatherd.same(w.rank == 5),
        "note": gatherd.text(str(w.rank)),
        "bad": float("nan") if w.rank == 2 else 1.0,
    }
    w.log(metrics, step=0)
    odd = w.group(range(1, w.world_size, 2))
    return repr(
        [
            w.reduce(metrics, step=0, phase="val"),
            w.allreduce(values).tolist(),
            w.allreduce(np.full(200_000, w.rank)).sum(),
            w.allgather(w.rank),
            [w.reduce({"x": values[2]}, group=odd) for _ in range(2)] if w.rank % 2 else None,
            str(error_of(w.barrier, tag=str(w.rank == 6))),
        ]
    )


def test_relays_by_hand_give_the_bits_of_a_job_with_none(job):
    def run(addresses):
        def one(rank):
            with job.connect(rank, 8, dir=None, address=addresses[rank % len(addresses)]) as w:
                return every_kind_of_call(w)

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(one, range(8)))

    job.start_chief()
    chief = job.chief_file()["local_address"]
    direct = run([chief])
    _, upper = start_relay(job, "upper", "--dir", job.dir)
    lower = [start_relay(job, name, "--address", upper)[1] for name in "ab"]
    assert run([*lower, upper]) == direct

    def rows_of(attempt):
        rows = (row | {"time": 0, "attempt": 0} for row in job.rows() if row["attempt"] == attempt)
        return sorted(map(json.dumps, rows))

    assert len(rows_of(0)) == 2 and rows_of(1) == rows_of(0)
    assert json.loads(cli("status", "--json", "--address", lower[0]).stdout)["attempt"] == 1


def test_ranks_go_upstream_when_a_relay_by_hand_is_killed(job):
    job.start_chief("--exit-when-done")
    relay, address = start_relay(job, "relay", "--dir", job.dir)
    ranks = [job.start(rank, 2, train_until_told, dir=None, address=address) for rank in range(2)]
    wait_for_more_rows(job)
    relay.kill()
    wait_for_more_rows(job)
    check_whole_run(job, ranks)


@pytest.mark.parametrize("own_relay", ["off", "on"])
def test_ranks_reach_the_chief_when_a_whole_chain_of_relays_is_killed(job, own_relay):
    job.start_chief("--exit-when-done")
    upper, address = start_relay(job, "upper", "--dir", job.dir)
    lower, address = start_relay(job, "lower", "--address", address)
    options = {"dir": None, "address": address, "env": {"GATHERD_RELAYS": own_relay}}
    ranks = [job.start(rank, 2, train_until_told, **options) for rank in range(2)]
    wait_for_more_rows(job)
    upper.kill()
    lower.kill()
    wait_for_more_rows(job)
    check_whole_run(job, ranks)


def test_ranks_on_another_host_get_past_a_relay_that_used_the_chiefs_socket(job, hosts):
    token = {"GATHERD_TOKEN": cli("token").stdout}
    flags = ("--dir", job.dir, "--bind")
    hosts[0].spawn(PROGRAM, "chief", *flags, "tcp://*:7000", "--exit-when-done", env=token)
    relay = hosts[0].spawn(PROGRAM, "relay", *flags, "tcp://*:7001", env=token)
    pid = wait_for(lambda: re.search(r"pid (\d+)\) listens", relay.output))[1]
    options = {"dir": None, "address": "tcp://node0:7001", "env": token}
    ranks = [hosts[1].start(rank, 2, train_until_told, **options) for rank in range(2)]
    wait_for_more_rows(job)
    hosts[0].kill(pid)
    wait_for_more_rows(job)
    check_whole_run(job, ranks)


def test_a_killed_rank_leaves_its_whole_backlog_behind_a_relay_too(job):
    chief = job.start_chief("--exit-when-done", "--relays", "on", "--no-tensorboard")
    pid = chief.pid

    def body(w):
        os.kill(pid, signal.SIGSTOP)
        for step in range(4500):
            w.log({"note": gatherd.text("x" * 10_500)}, step=step)
        os.kill(os.getpid(), signal.SIGKILL)

    assert job.start(0, 1, body).wait(60) == -signal.SIGKILL
    chief.send_signal(signal.SIGCONT)
    chief.succeed()
    assert len(relays_of_chief(job)) == 1
    assert [row["step"] for row in gatherd.read(job.dir)] == list(range(4500))
    assert not any("may lack" in line for line in job.status()["diagnosis"])


def test_a_relay_needs_the_token_and_so_do_its_workers(job, monkeypatch):
    token, other = cli("token").stdout, cli("token").stdout
    job.start_chief("--bind", "tcp://127.0.0.1:0", env={"GATHERD_TOKEN": token})
    flags = ("relay", "--address", job.chief_file()["address"], "--bind", "tcp://127.0.0.1:0")
    assert "needs GATHERD_TOKEN" in cli(*flags).stderr
    monkeypatch.setenv("GATHERD_TOKEN", other)
    refused = cli(*flags)
    assert refused.returncode == 1 and "the chief has another token" in refused.stderr

    relay = job.spawn(PROGRAM, *flags, env={"GATHERD_TOKEN": token})
    address = wait_for(lambda: re.search(r"listens at (\S+)", relay.output))[1]
    assert isinstance(error_of(job.connect, dir=None, address=address), gatherd.Refused)
    monkeypatch.setenv("GATHERD_TOKEN", token)
    with job.connect(dir=None, address=address) as w:
        assert w.reduce({"x": 1}) == {"x": 1}


def test_relays_on_serves_one_host_and_a_wrong_value_is_named(job, monkeypatch):
    job.start_chief("--relays", "on")
    assert job.run_threads(2, lambda w: w.reduce({"x": w.rank})) == [{"x": 0.5}] * 2
    assert len(relays_of_chief(job)) == 1
    monkeypatch.setenv("GATHERD_RELAYS", "yes")
    assert 'must be "auto", "on" or "off"' in str(error_of(job.connect))
