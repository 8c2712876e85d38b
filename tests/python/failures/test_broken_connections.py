"""Connections that a proxy cuts, and hosts that lose each other."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gatherd
from harness import PROGRAM, wait_for
from proxy import Proxy


def start_tcp_chief(job, monkeypatch):
    monkeypatch.setenv("GATHERD_TOKEN", "a secret of sufficient length, for tests")
    job.start_chief("--bind", "tcp://127.0.0.1:0")
    return int(job.chief_file()["address"].rpartition(":")[2])


@pytest.mark.parametrize("direction", ["to the chief", "to the worker"])
@pytest.mark.parametrize("size", [1, 300_000])
def test_a_connection_cut_in_a_round_is_invisible_and_all_counts_once(
    job, monkeypatch, direction, size
):
    with (
        Proxy(start_tcp_chief(job, monkeypatch)) as proxy,
        job.connect(0, 2) as a,
        job.connect(1, 2, address=proxy.address) as b,
    ):
        for step in range(2):
            proxy.swallowed_bytes, proxy.swallowed_direction = 0, direction
            handles = []
            for w in (a, b):
                w.log({"n": gatherd.sum(10**w.rank)}, step=step)
                handles.append(w.allreduce(np.full(size, step + w.rank), async_op=True))
            wait_for(lambda: proxy.swallowed_bytes > 0)
            assert not handles[1].done()
            proxy.cut()
            assert all((handle.wait() == 2 * step + 1).all() for handle in handles)
    assert [row["metrics"] for row in job.rows()] == [{"n": 11}] * 2
    assert "reconnected" in job.chief_log() and job.attempts()[0]["outcome"] == "completed"


def test_a_proxy_with_no_chief_behind_it_yet_is_no_wrong_token(job, monkeypatch):
    port = start_tcp_chief(job, monkeypatch)
    with Proxy() as proxy, ThreadPoolExecutor() as pool:
        connecting = pool.submit(job.connect, address=proxy.address)
        wait_for(lambda: proxy.accepted > 3)
        proxy.target_port = port
        connecting.result().close()


def train_through_a_partition(w):
    w.barrier()
    print("ready", flush=True)
    wait_for(Path("unplugged").exists)
    w.log({"n": gatherd.sum(10**w.rank)}, step=0)
    handle = w.allgather(w.rank, async_op=True)
    print("sent", flush=True)
    try:
        return handle.wait()
    except gatherd.Error as error:
        w.log({"n": gatherd.sum(10**w.rank)}, step=1)
        return error


def partitioned_ranks(job, hosts, heartbeat_timeout):
    hosts[0].spawn(
        PROGRAM,
        "chief",
        "--dir",
        job.dir,
        "--bind",
        "tcp://0.0.0.0:0",
        "--heartbeat-timeout",
        heartbeat_timeout,
    )
    wait_for(job.chief_file)
    ranks = [host.start(rank, 2, train_through_a_partition) for rank, host in enumerate(hosts)]
    wait_for(lambda: all("ready" in rank.output for rank in ranks))
    hosts[1].plug(False)
    Path("unplugged").touch()
    wait_for(lambda: all("sent" in rank.output for rank in ranks))
    return ranks


def test_a_partition_that_heals_is_invisible(job, hosts):
    ranks = partitioned_ranks(job, hosts, heartbeat_timeout=120)
    status = f"{PROGRAM} status {job.dir}; true"
    wait_for(lambda: "no heartbeat comes from rank 1" in hosts[0].run("sh", "-c", status))
    hosts[1].plug()
    assert [rank.result() for rank in ranks] == [[0, 1]] * 2
    assert [row["metrics"] for row in job.rows()] == [{"n": 11}]


def test_a_partition_that_lasts_names_the_host_on_both_sides(job, hosts):
    ranks = partitioned_ranks(job, hosts, heartbeat_timeout=4)
    near, far = (rank.result() for rank in ranks)
    assert isinstance(near, gatherd.RankLost) and near.ranks == [1] and "(node1, pid" in str(near)
    assert isinstance(far, gatherd.ChiefLost) and "(node0, pid" in str(far)
    assert "2 log calls lost" in ranks[1].output
    assert [(row["metrics"], row["missing"]) for row in job.rows()] == [({"n": 1}, [1])] * 2
