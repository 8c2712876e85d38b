"""Runs a few lines as a PyTorch job of three ranks, and reads its verdict."""

import signal
import textwrap

from harness import PATIENT, PROGRAM, ROOT, wait_for

PRELUDE = f"""import datetime, os, signal, sys, threading, time
import torch, torch.distributed as dist, gatherd
sys.path.append({str(ROOT / "bench")!r})
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.chdir(os.path.dirname(__file__))
sys.path.insert(0, os.getcwd())
rank = int(os.environ["RANK"])

def join(backend="gloo", seconds=600):
    timeout = datetime.timedelta(seconds=seconds)
    store = "file://" + os.path.abspath("store")
    dist.init_process_group(backend, store, timeout, world_size=3, rank=rank)

def train(w):
    for step in range(3):
        w.log({{"x": 1}}, step=step)
        sync()

def sync(size=4):
    dist.all_reduce(torch.ones(size))

def read():
    signal.pause()

def compute_until(path):
    while not os.path.exists(path):
        sum(range(20_000))
        time.sleep(0.002)

def await_finding():
    while "finding (" not in open("run/chief.log").read():
        time.sleep(0.02)
"""
START = "join(); w = gatherd.connect(dir='run'); train(w)\n"
ON_STAND_IN = """import nccl_stand_in
nccl_stand_in.register(); join(nccl_stand_in.NAME, {})
w = gatherd.connect(dir='run'); train(w)
"""


class Launcher:
    def __init__(self, job, python):
        self.job, self.python, self.ranks = job, python, []
        self.path = job.scratch / "train.py"

    def write(self, *parts):
        self.script = PRELUDE + "".join(textwrap.dedent(part) for part in parts)
        self.path.write_text(self.script)

    def line_of(self, code):
        return f"train.py:{self.script[: self.script.rindex(code)].count(chr(10)) + 1}"

    def start(self, *parts, stall_after=600, **variables):
        self.write(*parts)
        settings = {"WORLD_SIZE": 3, "GATHERD_STALL_AFTER": stall_after} | variables
        self.ranks = [
            self.job.spawn(*self.python, self.path, env=settings | {"RANK": rank})
            for rank in range(3)
        ]

    def run(self, *parts):
        self.write(*parts)
        command = ("run", "-n", 3, "--dir", self.job.dir, "--", *self.python, self.path)
        self.ranks = [self.job.spawn(PROGRAM, *command)]
        return self.verdict()

    def await_output(self, text, times=3):
        wait_for(lambda: self.output.count(text) >= times, text)

    @property
    def output(self):
        return "".join(rank.output for rank in self.ranks)

    def stop(self, number=signal.SIGTERM):
        for rank in self.ranks:
            rank.send_signal(number)
        return self.verdict()

    def stop_at_finding(self):
        self.await_output("finding (", 1)
        return self.stop()

    def stop_at_end_of(self, rank):
        self.ranks[rank].wait(PATIENT)
        return self.stop()

    def verdict(self):
        """Each finding as (kind, ranks, certain, cause)."""
        for rank in self.ranks:
            rank.wait(PATIENT)
        wait_for(lambda: "stopped: " in self.job.chief_log(), self.output)
        self.status = self.job.status()
        findings = self.status["findings"]
        assert all(one["advice"].endswith(".") for one in findings)
        self.text = findings[0]["text"] if findings else ""
        print(findings, self.output)
        return [(one["kind"], one["ranks"], one["certain"], one["cause"]) for one in findings]
