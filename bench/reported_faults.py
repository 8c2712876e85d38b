"""Runs the faults of reported_job.py under torchrun, and scores gatherd's first finding.

    bench/run reported_faults [NAME...]

The answers are model-labelled, from the job's code and the reports, without sight of gatherd.
"""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from drills import preloaded_python, run_drill


@dataclass(frozen=True)
class Reported:
    """A job of `size` ranks, and what is right to say about its failure."""

    size: int
    ranks: tuple[int, ...]  # The ranks that began it; empty where none did.
    kinds: tuple[str, ...]  # Any one of these is right.
    causes: tuple[str, ...]  # Any one of these is right.
    source: str  # The public report.


REPORTED: dict[str, Reported] = {
    "uneven_shards": Reported(
        size=3,
        ranks=(1,),
        kinds=("mismatch",),
        causes=("code", "loader"),
        source="https://github.com/pytorch/pytorch/issues/141069",
    ),
    "unused_head": Reported(
        size=3,
        ranks=(2,),
        kinds=("raised", "mismatch"),
        causes=("code",),
        source="https://github.com/pytorch/pytorch/issues/23425",
    ),
    "validation_on_one_rank": Reported(
        size=3,
        ranks=(0,),
        kinds=("mismatch",),
        causes=("code",),
        source="https://github.com/pytorch/pytorch/issues/54059",
    ),
    "local_early_stop": Reported(
        size=3,
        ranks=(1,),
        kinds=("mismatch",),
        causes=("code",),
        source="https://github.com/Lightning-AI/pytorch-lightning/issues/379",
    ),
    "swallowed_gpu_oom": Reported(
        size=4,
        ranks=(3,),
        kinds=("mismatch",),
        causes=("gpu_memory", "code"),
        source="https://github.com/pytorch/pytorch/issues/44353",
    ),
    "ecc_error": Reported(
        size=4,
        ranks=(2,),
        kinds=("raised",),
        causes=("gpu",),
        source="https://github.com/kohya-ss/sd-scripts/issues/1434",
    ),
    "error_behind_cleanup": Reported(
        size=3,
        ranks=(1,),
        kinds=("raised",),
        causes=("code", "loader"),
        source="https://github.com/pytorch/torchtitan/pull/1342",
    ),
    "full_disk": Reported(
        size=3,
        ranks=(0,),
        kinds=("raised",),
        causes=("disk",),
        source="https://github.com/rwth-i6/returnn/issues/1829",
    ),
    "truncated_checkpoint": Reported(
        size=4,
        ranks=(3,),
        kinds=("raised",),
        causes=("disk",),
        source="https://github.com/pytorch/pytorch/issues/103895",
    ),
    "checkpoint_directory_race": Reported(
        size=3,
        ranks=(2,),
        kinds=("raised",),
        causes=("code",),
        source="https://github.com/karpathy/nanochat/pull/336",
    ),
    "evaluation_exhausts_memory": Reported(
        size=3,
        ranks=(0,),
        kinds=("raised",),
        causes=("host_memory",),
        source="https://github.com/facebookresearch/Mask2Former/issues/185",
    ),
    "worker_bus_error": Reported(
        size=3,
        ranks=(1,),
        kinds=("raised", "died"),
        causes=("host_memory", "loader"),
        source="https://github.com/NVIDIA/Megatron-LM/issues/878",
    ),
    "too_many_open_files": Reported(
        size=3,
        ranks=(0,),
        kinds=("raised",),
        causes=("loader", "code"),
        source="https://github.com/pytorch/pytorch/issues/11201",
    ),
    "fork_with_held_lock": Reported(
        size=3,
        ranks=(2,),
        kinds=("stuck",),
        causes=("loader",),
        source="https://github.com/ultralytics/ultralytics/pull/26085",
    ),
    "truncated_sample": Reported(
        size=3,
        ranks=(1,),
        kinds=("raised",),
        causes=("loader",),
        source="https://github.com/facebookresearch/detectron2/issues/143",
    ),
    "dropped_stream": Reported(
        size=3,
        ranks=(2,),
        kinds=("raised",),
        causes=("network", "loader"),
        source="https://github.com/SmerkyG/gptcore/issues/2",
    ),
    "long_preprocessing": Reported(
        size=3,
        ranks=(0,),
        kinds=("stuck",),
        causes=("code", "loader"),
        source="https://github.com/hiyouga/LlamaFactory/issues/360",
    ),
    "terminal_closed": Reported(
        size=3,
        ranks=(),
        kinds=("stopped",),
        causes=("unknown",),
        source="https://github.com/keyu-tian/SparK/issues/19",
    ),
    "stale_build_lock": Reported(
        size=3,
        ranks=(1,),
        kinds=("stuck",),
        causes=("code", "disk"),
        source="https://github.com/pytorch/pytorch/issues/189245",
    ),
    "missing_interface": Reported(
        size=3,
        ranks=(2,),
        kinds=("raised",),
        causes=("network",),
        source="https://github.com/NVIDIA/Megatron-LM/issues/436",
    ),
}


def is_solved(preloaded: list[str], name: str) -> bool:
    expected, scratch = REPORTED[name], Path(tempfile.mkdtemp(prefix=f"{name}-"))
    plan = {
        "job": ["reported_job.py", name, str(scratch)],
        "launcher": "torchrun",
        "size": expected.size,
        "fault": name,
        "stopped_by": None,
        # A forked rank is no child of torchrun, to which this fault sends a signal.
        "python": [sys.executable] if name == "terminal_closed" else preloaded,
    }
    findings = run_drill(plan, scratch).status["findings"]
    first = findings[0] if findings else {"kind": None, "ranks": [], "cause": None, "text": ""}
    checks = {
        "rank": tuple(first["ranks"]) == expected.ranks or not expected.ranks,
        "kind": first["kind"] in expected.kinds,
        "cause": first["cause"] in expected.causes,
    }
    misses = " and ".join(part for part, holds in checks.items() if not holds)
    score = f"WRONG {misses}, kept in {scratch}" if misses else "right"
    print(f"{name}: {score}: {first['kind']}, {first['cause']}: {first['text']}", flush=True)
    if not misses:
        shutil.rmtree(scratch)
    return not misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REPORTED))
    parser.add_argument("--at-once", type=int, default=1, help="how many jobs run side by side")
    options = parser.parse_args()
    with preloaded_python() as python, ThreadPoolExecutor(options.at_once) as pool:
        solved = list(pool.map(partial(is_solved, python), options.names))
    print(f"the rank, the kind and the cause are right in {sum(solved)} of {len(solved)}")


if __name__ == "__main__":
    main()
