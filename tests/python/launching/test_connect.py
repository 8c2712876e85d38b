"""Finding a process's rank and its chief."""

import json
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zmq

import gatherd
import wire
from harness import PATIENT, cli, error_of, is_running, wait_for


def test_with_no_launcher_it_is_a_job_of_one_in_a_new_directory():
    with gatherd.connect() as first, gatherd.connect() as second:
        assert (first.rank, first.world_size) == (0, 1)
        assert first.dir != second.dir and first.dir.parent == Path.cwd() / "gatherd-runs"
        assert first.reduce({"x": 2}) == {"x": 2}


def test_the_chief_that_rank_0_starts_is_private_and_ends_with_the_job(job):
    with job.connect():
        chief = job.chief_file()
        socket = Path(chief["local_address"].removeprefix("ipc://"))
        assert "address" not in chief
        assert stat.S_IMODE((job.dir / "chief.json").stat().st_mode) == 0o600
        assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    wait_for(lambda: not is_running(chief["pid"]))
    assert not socket.parent.exists()
    names = {path.name for path in job.dir.iterdir()} - {"time.jsonl"}
    assert names == {"chief.lock", "chief.log", "metrics.jsonl", "run.json"}
    for line in (
        "rank 0",
        "joined; rank and size from the arguments",
        "left",
        "stopped: no rank is left",
    ):
        assert line in job.chief_log()


def test_a_chief_file_that_others_can_change_is_not_trusted(job):
    job.start_chief()
    (job.dir / "chief.json").chmod(0o666)
    assert "mode 666" in str(error_of(job.connect))


def test_a_very_long_directory_path(job):
    with job.connect(dir=job.scratch.joinpath(*["d" * 200] * 5)) as w:
        assert w.allgather(1) == [1]


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"GATHERD_RANK": 1, "GATHERD_WORLD_SIZE": 2, "RANK": 5, "WORLD_SIZE": 8}, (1, 2)),
        ({"RANK": 2, "WORLD_SIZE": 3, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}, (2, 3)),
        ({"HOROVOD_RANK": 1, "HOROVOD_SIZE": 4, "OMPI_COMM_WORLD_RANK": 0}, (1, 4)),
        ({"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 4}, (3, 4)),
        ({"PMI_RANK": 0, "PMI_SIZE": 2}, (0, 2)),
        ({"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 4}, (2, 4)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, (0, 1)),
        (
            {
                "TF_CONFIG": json.dumps(
                    {
                        "cluster": {"chief": ["a"], "worker": ["b", "c"]},
                        "task": {"type": "worker", "index": 1},
                    }
                )
            },
            (2, 3),
        ),
    ],
)
def test_rank_and_size_come_from_the_innermost_launcher(job, monkeypatch, variables, place):
    job.start_chief()
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with gatherd.connect(dir=job.dir) as w:
        assert (w.rank, w.world_size) == place


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"WORLD_SIZE": "4"}, {}, "only the world size is known"),
        ({"RANK": "one", "WORLD_SIZE": "4"}, {}, 'RANK is "one"'),
        ({}, {"rank": 4, "world_size": 4}, "rank 4 with world size 4"),
        ({}, {"address": "http://localhost/x"}, "is not an address"),
        ({}, {"dir": "/proc/nowhere"}, "cannot create the directory"),
        ({"GATHERD_PATIENCE": "soon"}, {}, 'patience (GATHERD_PATIENCE) is "soon"'),
        ({"GATHERD_PROGRAM": "/no/such/program"}, {}, "cannot start the chief"),
        ({"GATHERD_TOKEN": "short"}, {"address": "127.0.0.1:1"}, "needs at least 32"),
    ],
)
def test_a_set_up_that_cannot_work_fails_in_connect(monkeypatch, variables, options, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in str(error_of(gatherd.connect, **options))


def test_connect_says_what_it_waited_for(job):
    error = error_of(job.connect, 1, 2, connect_timeout=0.2)
    assert isinstance(error, gatherd.Timeout) and "rank 0 or `gatherd chief`" in str(error)


def test_workers_may_start_before_their_chief(job):
    address = f"ipc://{job.scratch.name[-8:]}.sock"
    worker = job.start(0, 1, lambda w: w.log({"x": 1}, step=0), address=address)
    wait_for(lambda: f"for a chief at {address}" in worker.output)
    job.start_chief("--bind", address)
    worker.result()
    assert job.rows()[0]["step"] == 0


def test_a_wrong_size_another_launch_and_another_version_are_refused(job, monkeypatch):
    with job.connect(0, 2):
        error = error_of(job.connect, 1, 3)
        assert isinstance(error, gatherd.Refused) and "3 on this rank and 2 on rank 0" in str(error)
        with wire.RawWorker(job.chief_file()["local_address"]) as raw:
            raw.say_hello(1, 2, version=9)
            assert b"protocol version 9" in raw.receive(wire.REFUSAL)
        monkeypatch.setenv("GATHERD_JOB", "another")
        assert "another launch" in str(error_of(job.connect, 1, 2))


def test_a_worker_or_relay_of_another_release_is_refused(job):
    job.start_chief()
    ours = f"and its receiver is gatherd {gatherd.__version__}; install one version"
    with wire.RawWorker(job.chief_file()["local_address"]) as raw:
        raw.say_hello(0, 1, release="9.0.0")
        assert f"from gatherd 9.0.0, {ours}" in raw.receive(wire.REFUSAL).decode()
        raw.say_hello(0, 1, passes=True, knows_relays=True)
        assert f"from gatherd 0.1.0, {ours}" in raw.receive(wire.REFUSAL).decode()
        raw.send(wire.frame(wire.RELAY_HELLO, b'{"host": "node", "pid": 1}'))
        assert f"from gatherd 0.1.0, {ours}" in raw.receive(wire.REFUSAL).decode()
        assert raw.join(0, 1)["release"] == gatherd.__version__
        raw.leave()


def test_a_chief_of_another_release_is_refused(job):
    address = f"ipc://{job.scratch}/chief"
    welcome = b'{"attempt": 0, "heartbeat_timeout_ms": 30000, "patience_ms": 0}'
    with zmq.Context.instance().socket(zmq.ROUTER) as chief, ThreadPoolExecutor() as pool:
        chief.rcvtimeo, chief.linger = 1000 * PATIENT, 0
        chief.bind(address)
        error = pool.submit(error_of, job.connect, dir=None, address=address)
        chief.send_multipart([chief.recv_multipart()[0], wire.frame(wire.WELCOME, welcome)])
        assert isinstance(error.result(), gatherd.Refused)
        assert "from gatherd 0.1.0" in str(error.result())


@pytest.mark.parametrize("way", ["dir", "address"])
def test_a_notebooks_cell_that_is_run_again_begins_a_new_attempt(job, way):
    if way == "address":
        job.start_chief()
    other_run = gatherd.connect(dir="other")
    workers = []
    for run, dir in enumerate((job.dir, "run", "./run/")):
        where = {"dir": dir} if way == "dir" else {"address": job.chief_file()["local_address"]}
        workers.append(gatherd.connect(**where))
        workers[-1].log({"run": run}, step=0)
    workers[-1].close()
    assert other_run.allgather(1) == [1]
    other_run.close()
    wait_for(lambda: [one["outcome"] for one in job.attempts()] == ["completed"] * 3)
    assert [(row["attempt"], row["metrics"]["run"]) for row in job.rows()] == [
        (run, run) for run in range(3)
    ]


def test_a_rank_that_a_live_process_holds_is_refused(job):
    job.start_chief("--heartbeat-timeout", 2)
    with job.connect():
        error = error_of(job.connect)
    assert isinstance(error, gatherd.Refused) and "is still connected" in str(error)


def test_tcp_without_a_token_needs_insecure_on_the_chief(job):
    secure = job.start_chief(
        "--bind", "tcp://localhost:0", env={"GATHERD_TOKEN": cli("token").stdout}
    )
    assert isinstance(error_of(job.connect, address=job.chief_file()["address"]), gatherd.Refused)
    secure.terminate()
    assert secure.wait(60) == 0
    job.start_chief("--bind", "tcp://localhost:0", "--insecure")
    with job.connect(address=job.chief_file()["address"]) as w:
        assert w.dir == job.dir


def test_rank_0_outlives_the_other_ranks_at_a_clean_exit(job):
    first = job.spawn(
        sys.executable,
        "-c",
        "import gatherd; gatherd.connect(dir='run', rank=0, world_size=2).close()",
    )
    wait_for(lambda: "left" in job.chief_log())
    with job.connect(1, 2):
        assert first.poll() is None
    assert first.wait(60) == 0
