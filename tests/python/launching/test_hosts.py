"""Jobs on two hosts, which are network namespaces."""

import json
import os
import re
import sys

import pytest

from harness import LAUNCHED_RANK, PROGRAM, TORCHRUN, cli, wait_for


def torchrun_on(hosts, *, directories=(".", "."), **options):
    nodes = []
    for number, (host, directory) in enumerate(zip(hosts, directories, strict=True)):
        flags = [
            "--nnodes=2",
            "--nproc-per-node=2",
            f"--node-rank={number}",
            f"--master-addr={hosts[0].address}",
        ]
        nodes.append(
            host.spawn("env", "-C", directory, *TORCHRUN, *flags, LAUNCHED_RANK, **options)
        )
    for node in nodes:
        node.succeed()


def test_torchrun_with_a_shared_directory_and_no_setting(job, hosts):
    torchrun_on(hosts)
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 4)]
    assert [rank["host"] for rank in job.attempts()[0]["ranks"]] == [
        "node0",
        "node0",
        "node1",
        "node1",
    ]
    assert "insecure" not in job.chief_log()
    assert re.findall(r"a relay \((\w+), pid \d+\) joined", job.chief_log()) == ["node1"]


def test_torchrun_with_no_shared_directory_and_only_a_token(job, hosts):
    torchrun_on(hosts, directories=(".", "/mnt"), env={"GATHERD_TOKEN": cli("token").stdout})
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 4)] and "tcp://node0:29650" in job.chief_log()
    assert "gatherd-runs" not in hosts[1].run("ls", "/mnt")


@pytest.mark.parametrize("run_id", ["exp", "none"])
def test_an_elastic_job_that_grows_onto_a_second_host_is_a_new_attempt(job, hosts, run_id):
    # With a shared store, torchrun itself hangs when a node joins.
    variables = {"HOLD_BELOW": 4, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}

    def start_node(host):
        flags = [
            "--nnodes=1:2",
            "--nproc-per-node=2",
            "--max-restarts=3",
            "--rdzv-backend=c10d",
            f"--rdzv-id={run_id}",
            f"--rdzv-endpoint={hosts[0].address}:29400",
            f"--local-addr={host.address}",
            f"--rdzv-conf=last_call_timeout=1,is_host={host is hosts[0]}",
        ]
        return host.spawn(*TORCHRUN, *flags, LAUNCHED_RANK, env=variables)

    first = start_node(hosts[0])
    wait_for(lambda: any(map(os.path.getsize, job.scratch.glob("gatherd-runs/*/metrics.jsonl"))))
    start_node(hosts[1]).succeed()
    first.succeed()
    job.adopt_default_directory()
    assert job.launched_sizes() == [(0, 2), (1, 4)]


def test_hosts_that_know_no_name_for_each_other_meet_by_number(job, hosts):
    hosts[0].run("hostname", "unlisted")
    size = {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 1, "GATHERD_DIR": job.dir}
    ranks = [
        host.spawn(sys.executable, LAUNCHED_RANK, env=size | {"OMPI_COMM_WORLD_RANK": rank})
        for rank, host in enumerate(hosts)
    ]
    for rank in ranks:
        rank.succeed()
    assert job.launched_sizes() == [(0, 2)]


@pytest.mark.parametrize(
    ("bind", "host"), [("10.99.0.1", "10.99.0.1"), ("*", "node0"), ("[::]", "[fd99::1]")]
)
def test_a_stand_alone_chief_by_address_name_and_ipv6(job, hosts, monkeypatch, bind, host):
    monkeypatch.setenv("GATHERD_TOKEN", cli("token").stdout)
    address = f"tcp://{host}:7000"
    hosts[0].spawn(PROGRAM, "chief", "--dir", job.dir, "--bind", f"tcp://{bind}:7000")
    ranks = [
        each.start(
            rank,
            2,
            lambda w: (w.allgather(w.rank), w.local_group().ranks),
            dir=None,
            address=address,
        )
        for rank, each in enumerate(hosts)
    ]
    assert [rank.result() for rank in ranks] == [([0, 1], [0]), ([0, 1], [1])]
    status = json.loads(hosts[1].run(PROGRAM, "status", "--json", "--address", address))
    assert (status["outcome"], status["chief"]["host"]) == ("completed", "node0")


def test_a_chief_that_does_not_listen_for_other_hosts_is_explained(job, hosts):
    hosts[0].spawn(PROGRAM, "chief", "--dir", job.dir)
    wait_for(job.chief_file)
    rank = hosts[1].start(0, 1, print, connect_timeout=2)
    assert rank.wait(60) == 1 and "give the chief GATHERD_BIND" in rank.output
