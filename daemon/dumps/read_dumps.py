"""Prints flight-recorder dumps as JSON, for `gatherd diagnose`, which has this file built in.

Each file gets two lines: its name, and then what is in it. The name comes first, so that it is
known which file has ended this process. It runs on any Python from 3.9 on, without packages.
"""

import collections
import gc
import json
import os
import pickle
import re
import resource
import signal
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

MOST_FILE_BYTES = 256 * 2**20
MOST_MEMORY_BYTES = 4 * 2**30
MOST_SECONDS_PER_FILE = 60
FINISHED_PER_GROUP = 4
NAME = re.compile(r"(.*?)([0-9]{1,9})(\.json|\.pkl|\.pickle)?", re.DOTALL)
FIELDS = (
    *("process_group", "pg_id", "profiling_name", "collective_seq_id", "p2p_seq_id", "is_p2p"),
    *("state", "retired", "time_created_ns", "timeout_ms", "input_sizes", "input_dtypes"),
)
Fields = dict[str, Any]


class NotPlainData(Exception):
    pass


class PlainUnpickler(pickle.Unpickler):
    """A pickle can run only what these two methods hand to it."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise NotPlainData(f"it refers to {module}.{name}")

    def persistent_load(self, identifier: object) -> NoReturn:
        raise NotPlainData("it refers to an object outside itself")


def files_in(paths: list[str]) -> Iterator[tuple[str, bool]]:
    """Each with whether the user has named it."""
    for path in paths:
        if not os.path.isdir(path):
            yield path, True
            continue
        for folder in filter(os.path.isdir, (path, os.path.join(path, "comm_traces"))):
            for name in sorted(filter(NAME.fullmatch, os.listdir(folder))):
                if os.path.isfile(os.path.join(folder, name)):
                    yield os.path.join(folder, name), False


def load(path: str) -> Any:
    if not os.path.isfile(path):
        raise ValueError("it is not a regular file")
    if os.path.getsize(path) > MOST_FILE_BYTES:
        raise ValueError("it is over the limit of 256 MiB")
    with open(path, "rb") as file:
        is_json = file.peek().lstrip().startswith(b"{")
        return json.load(file) if is_json else PlainUnpickler(file).load()


def telling(entries: list[Fields]) -> list[Fields]:
    """Leaves out the finished entries that later ones of their group make needless."""
    kept = []
    finished: collections.Counter[Any] = collections.Counter()
    for entry in reversed(entries):
        if entry.get("state") == "completed" or (
            entry.get("retired") and not entry["profiling_name"].startswith("nccl:")
        ):
            kind = entry["process_group"][0], entry.get("is_p2p")
            if finished[kind] == FINISHED_PER_GROUP:
                continue
            finished[kind] += 1
        kept.append(entry)
    return kept[::-1]


def place_of(entry: Fields) -> str:
    for frame in entry.get("frames") or ():
        path = frame["filename"]
        if path.endswith(".py") and "/torch/" not in path:
            return f"{frame['name']} at {os.path.basename(path)}:{frame['line']}"
    return ""


def excerpt(path: str) -> Fields:
    dump = load(path)
    if not isinstance(dump, dict) or "pg_config" not in dump:
        raise ValueError("it is no dump of a flight recorder")
    entries = telling(dump.get("entries", []))
    return {
        "pg_config": dump["pg_config"],
        "pg_status": {
            str(number): {name: str(value) for name, value in status.items()}
            for number, status in dump.get("pg_status", {}).items()
        },
        "entries": [{name: entry[name] for name in FIELDS if name in entry} for entry in entries],
        "place": place_of(entries[-1]) if entries else "",
        "written": os.path.getmtime(path),
    }


def valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def main() -> None:
    gc.disable()  # It would go through a dump many times while that is built.
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY or limit > MOST_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for path, is_named in files_in(sys.argv[1:]):
        name = NAME.fullmatch(os.path.basename(path))
        head = {"file": valid(path), "named": is_named}
        if name:
            head.update(prefix=valid(name[1]), rank=int(name[2]))
        print(json.dumps(head), flush=True)
        signal.alarm(MOST_SECONDS_PER_FILE)
        try:
            line = json.dumps({"dump": excerpt(path)}, allow_nan=False)
        except NotPlainData as error:
            line = json.dumps({"refused": valid(str(error)[:200])})
        except Exception as error:
            line = json.dumps({"damaged": valid(str(error)[:200] or type(error).__name__)})
        signal.alarm(0)
        print(line)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"gatherd: error: {error}")
