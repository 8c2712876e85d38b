import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._errors import InvalidArgument

_DEEPEST = 8
_MOST_FOLDERS = 100_000
_NOT_SEARCHED = ("cache", "tensorboard", "incidents", "site-packages", "node_modules")


def runs_below(dirs: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    """The runs in or below these, by name. No link that leads out of them is followed."""
    roots = list(map(Path, dirs))
    for root in roots:
        if not root.is_dir():
            raise InvalidArgument(f'"{root}" is not a directory')
    real_roots = [root.resolve() for root in roots]
    runs: dict[Path, Path] = {}
    for root in roots:
        for dir in _with_records(root):
            record = (dir / "metrics.jsonl").resolve()
            is_within = dir == root or any(map(record.is_relative_to, real_roots))
            if is_within and record.is_file():
                runs.setdefault(dir.resolve(), dir)
    named: dict[str, Path] = {}
    for real, dir in runs.items():
        # A Trainer's run is `gatherd` in its output directory.
        shown = dir.parent if dir.name == "gatherd" and real.parent not in runs else dir
        name = str(shown) if shown.name else shown.resolve().name
        name = name.encode(errors="backslashreplace").decode()
        named[str(real) if name in named else name] = dir
    return named


def _with_numbers_padded(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _with_records(root: Path) -> Iterator[Path]:
    for count, (dir, folders, files) in enumerate(os.walk(root)):
        if count == _MOST_FOLDERS:
            raise InvalidArgument(f'"{root}" has over {count:,} folders; name those with the runs')
        is_run = "metrics.jsonl" in files
        if is_run:
            yield Path(dir)
        is_too_deep = len(Path(dir).relative_to(root).parts) == _DEEPEST
        skipped = _NOT_SEARCHED if is_run else _NOT_SEARCHED[3:]
        searched = (name for name in folders if name[0] != "." and name not in skipped)
        folders[:] = [] if is_too_deep else sorted(searched, key=_with_numbers_padded)
