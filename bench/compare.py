"""Runs gatherd beside its peers, checks every result, and prints a table. Use bench/run."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import counts
import looking
import page
import recorders
import redacting
import relays
import scale
import unedited
from jobs import PROGRAMS
from timing import HEADER

HERE = Path(__file__).parent


def against_peers(ranks: int) -> None:
    flags = ["--allow-run-as-root", "--oversubscribe", "--use-hwthread-cpus", "--bind-to", "none"]
    # As under torchrun. Linux schedules each session as a group.
    own_session = ["setsid", "--wait"]
    with tempfile.TemporaryDirectory() as run:
        subprocess.run(
            [
                "mpirun",
                *flags,
                "-n",
                str(ranks),
                *own_session,
                sys.executable,
                HERE / "peers.py",
                run,
            ],
            check=True,
        )


def in_training(script: str) -> None:
    with tempfile.TemporaryDirectory() as run:
        launch: list[str | Path] = [
            PROGRAMS / "gatherd",
            "run",
            "-n",
            "2",
            "--dir",
            run,
            "--log-level",
            "error",
        ]
        output = subprocess.check_output([*launch, "--", sys.executable, HERE / script], text=True)
    print(output.replace("[0] ", ""), end="", flush=True)


def on_tensors() -> None:
    subprocess.run([sys.executable, "-c", "import tensors; tensors.main()"], cwd=HERE, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts: dict[str, Callable[[], None]] = {
        "peers-2": lambda: against_peers(2),
        "peers-8": lambda: against_peers(8),
        "ranks": scale.ranks,
        "keys-and-steps": scale.keys_and_steps,
        "wide-rows": scale.wide_rows,
        "relays": relays.main,
        "training": lambda: in_training("training.py"),
        "exec": unedited.main,
        "layers": lambda: in_training("layers.py"),
        "copies": lambda: in_training("copies.py"),
        "tensors": on_tensors,
        "counts": counts.main,
        "looking": looking.main,
        "page": page.main,
        "redacting": redacting.main,
        "recorders": recorders.main,
        "at-rest": scale.at_rest,
    }
    parser.add_argument("--only", choices=list(parts), action="append", help="by default, all")
    arguments: argparse.Namespace = parser.parse_args()
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print(HEADER, flush=True)
    for name in arguments.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
