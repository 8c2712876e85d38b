"""Runs the `gatherd` program that is installed inside this package, or a command in Python."""

import os
import sys

from ._host import PROGRAM


def main() -> None:
    if sys.argv[1:2] in (["view"], ["report"], ["parquet"], ["forward"]):
        from ._commands import run
        from ._exec.early.notes import RANK_VARIABLE

        # Below `gatherd exec`, what `forward` sends to a tracker must not make it a rank.
        os.environ[RANK_VARIABLE] = str(os.getppid())

        sys.exit(run(sys.argv[1:]))
    if sys.argv[1:2] == ["export"]:
        os.environ["GATHERD_OWN_PYTHON"] = sys.executable
    os.execv(PROGRAM, ["gatherd", *sys.argv[1:]])


if __name__ == "__main__":
    main()
