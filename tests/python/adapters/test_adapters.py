"""The Open Metric Learning and Ignite adapters with no process group, and with no job."""

import sys

import pytest

from gatherd.compat import ignite, oml
from harness import cli


def test_with_no_job_data_comes_back_unchanged(tmp_path):
    data = {"x": [1]}
    assert (oml.is_ddp(), oml.is_main_process(), oml.get_world_size_safe()) == (False, True, 0)
    assert oml.sync_dicts_ddp(data, 1) is data
    with pytest.warns(oml.WarningDDP, match="not part of a job"):
        assert oml.sync_dicts_ddp(data, 2) is data
    assert (ignite.all_reduce(2), ignite.all_gather("a"), ignite.broadcast(3)) == (2, ["a"], 3)
    assert ignite.barrier(async_op=True).wait() is None
    assert list(tmp_path.iterdir()) == []


def test_barrier_warns_by_name_about_options_it_ignores():
    with pytest.warns(UserWarning, match="ignores these options: device_ids, payload$"):
        ignite.barrier(tag="t", device_ids=[0], replicas=[], payload=b"")


def test_under_a_launcher_they_connect_by_themselves(job):
    script = """if True:
        import os, gatherd
        from gatherd.compat import ignite, oml
        rank = int(os.environ["RANK"])
        assert oml.sync_dicts_ddp({"r": [rank]}, 3) == {"r": [0, 1, 2]}
        assert oml.is_main_process() == (rank == 0)
        assert ignite.all_reduce(0.5 if rank else 0) == 1
        if rank:
            ignite.barrier(replicas=[1, 2], tag="pair")
        try:
            ignite.barrier(tag=str(rank))
        except gatherd.Mismatch as error:
            print(error)
        """
    result = cli("run", "-n", 3, "--dir", job.dir, "--", sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count('rank 2 called barrier "2" at <string>:11') == 3
