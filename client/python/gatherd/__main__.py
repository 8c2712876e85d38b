"""Runs the `gatherd` program that is installed inside this package."""

import os
import sys

from ._host import PROGRAM


def main() -> None:
    os.execv(PROGRAM, ["gatherd", *sys.argv[1:]])


if __name__ == "__main__":
    main()
