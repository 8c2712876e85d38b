"""What PyTorch's flight recorder costs gatherd: reading dumps, and sampling a healthy rank."""

import json
import os
import pickle
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import gatherd
from jobs import require
from timing import report, report_limit

PROGRAM = Path(gatherd.__file__).parent / "bin" / "gatherd"
LATE_RANK = 9
DUMP = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for _ in range(2000):
    dist.all_reduce(torch.ones(400))
sys.stdout.buffer.write(torch._C._distributed_c10d._dump_fr_trace())
"""
LOAD = """
import pathlib, pickle, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    pickle.loads(path.read_bytes())
"""
HEALTHY_RANK = """
import pathlib, sys, time, torch, torch.distributed as dist
import gatherd, nccl_stand_in
nccl_stand_in.register()
dist.init_process_group(nccl_stand_in.NAME, store=dist.HashStore(), rank=0, world_size=1)
for _ in range(20_000):
    dist.all_reduce(torch.ones(4), async_op=True)
dist.barrier()
with gatherd.connect(dir=sys.argv[1], rank=0, world_size=1) as w:
    began = time.monotonic()
    for step in range(300):
        dist.all_reduce(torch.ones(4))
        w.log({"loss": 1.0}, step=step)
        time.sleep(0.1)
    spent = {}
    for task in pathlib.Path("/proc/self/task").iterdir():
        seconds = int((task / "schedstat").read_text().split()[0]) / 1e9
        spent[(task / "comm").read_text().strip()] = seconds / (time.monotonic() - began)
    print(spent["gatherd-vitals"], spent["gatherd-glance"], spent["gatherd-machine"])
"""


def run(*command: str | Path, **variables: str) -> tuple[bytes, float]:
    """Its output, and the CPU time of all its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables
    output = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=False).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_dumps(folder: Path, ranks: int) -> None:
    dump = pickle.loads(run(sys.executable, "-c", DUMP)[0])
    dump["pg_config"]["0"]["ranks"] = str(list(range(ranks)))
    last = dump["entries"].pop()
    late = pickle.dumps(dump, 2)
    dump["entries"].append(last | {"state": "scheduled", "retired": False})
    waiting = pickle.dumps(dump, 2)
    for rank in range(ranks):
        (folder / f"rank_{rank}").write_bytes(late if rank == LATE_RANK else waiting)


def diagnosing(ranks: int = 1024) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_dumps(Path(folder), ranks)
        peer = run(sys.executable, "-c", LOAD, folder)[1]
        output, own = run(PROGRAM, "diagnose", "--json", folder)
        require(json.loads(output)["findings"][0]["ranks"] == [LATE_RANK], "the late rank")
        # Half the limit for each of its two processes.
        limited = 'ulimit -v 262144 && exec "$@"'
        fits = run("sh", "-c", limited, "sh", PROGRAM, "diagnose", "--json", folder)[0] == output
    require(fits, "the same finding in 512 MiB")
    report(f"`diagnose` of {ranks:,} dumps of 2,000 entries, CPU time", own, "`pickle`", peer, 1.5)


def sampling() -> None:
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryDirectory() as folder:
        command = sys.executable, "-c", HEALTHY_RANK, folder
        output = run(*command, TORCH_FR_BUFFER_SIZE="20000", PYTHONPATH=path)[0]
    shares = [100 * float(share) for share in output.split()]
    report_limit("sampling a recorder of 20,000 entries", shares[0], 0.1, "% of a core")
    report_limit("that, the stacks and the machine's figures", sum(shares), 0.3, "% of a core")


def main() -> None:
    diagnosing()
    sampling()
