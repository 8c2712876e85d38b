"""A hook for MkDocs. It fills the reference from the docstrings and from `--help`."""

import re
import subprocess
import sys
from typing import Any

import gatherd

_ADAPTERS = ("lightning.GatherdLogger", "transformers.GatherdCallback", "accelerate.GatherdTracker")


def help_of(*command: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "gatherd", *command, "--help"], text=True)


def commands() -> str:
    listed = help_of().partition("Subcommands:")[2].partition("Examples:")[0]
    names = re.findall(r"^  (\w+) ", listed, re.MULTILINE)
    return "\n".join(f"### `{name} --help`\n\n```text\n{help_of(name)}```\n" for name in names)


def functions_and_classes() -> str:
    def place(name: str) -> tuple[bool, bool]:
        thing = getattr(gatherd, name)
        return isinstance(thing, type) and issubclass(thing, Exception), name != "connect"

    names = [*sorted(gatherd.__all__, key=place), *(f"integrations.{name}" for name in _ADAPTERS)]
    return "\n".join(f"::: gatherd.{name}\n" for name in names)


def on_page_markdown(markdown: str, **_: Any) -> str:
    fillers = {"help": commands, "docstrings": functions_and_classes}
    return re.sub(r"<!-- (help|docstrings) -->", lambda mark: fillers[mark[1]](), markdown)
