import os
import signal
import sys

import pytest

from harness import Job
from hosts import two_hosts
from three_ranks import Launcher

LAUNCHER_PREFIXES = ("GATHERD_", "SLURM_", "OMPI_", "PMI", "HOROVOD_", "TORCHELASTIC_", "TF_CONFIG")
# A shell's background job ignores it, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Libraries read some of these when they are imported.
os.environ |= {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    # Inductor would start a pool of processes, and one to try each instruction set.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "0",
}


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(LAUNCHER_PREFIXES) or name in (
            "RANK",
            "WORLD_SIZE",
            "MASTER_ADDR",
            "MASTER_PORT",
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    # `gatherd report` and `forward` take the python3 that they find.
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["lane", "zeromq"])
def either_transport(request, monkeypatch, no_launcher):
    monkeypatch.setenv("GATHERD_SHARED_MEMORY", str(request.param == "lane").lower())


@pytest.fixture(scope="session")
def preloaded():
    """The command for a Python that has imported PyTorch already."""
    from drills import preloaded_python

    with preloaded_python() as command:
        yield command


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.end()


@pytest.fixture
def launcher(job, preloaded):
    return Launcher(job, preloaded)


@pytest.fixture
def solo(job):
    """A job of one rank."""
    with job.connect() as worker:
        yield worker


@pytest.fixture
def hosts(job):
    """Two hosts with a cable between them, which share the test's directory."""
    return two_hosts(job)
