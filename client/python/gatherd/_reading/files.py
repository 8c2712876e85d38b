import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .. import _native
from .._errors import Error, InvalidArgument


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The old file stays whole until the new one is, even on a full disk."""
    path = path.resolve()
    draft = path.with_name(f".gatherd-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_output(path: Path, make: Callable[[], Callable[[BinaryIO], object]]) -> None:
    """For a command's `-o`. It is checked before `make` does the work and returns the writer."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidArgument(f'cannot write "{path}"; choose another file with -o')
    if path.name in ("metrics.jsonl", "run.json"):
        raise InvalidArgument(f'"{path}" is the name of a file of a run; choose another with -o')
    write = make()
    is_stream = path.exists() and not path.is_file()
    try:
        with path.open("wb") if is_stream else replacing(path) as file:
            write(file)
    except OSError as error:
        raise Error(f'cannot write "{path}": {error.strerror or error}') from error


def run_directory(given: str | os.PathLike[str]) -> Path:
    """A Trainer's run is `gatherd` in its output directory, and either names it."""
    return Path(os.fsdecode(_native.run_at(os.fsencode(given))))


def run_name(dir: Path) -> str:
    path = dir.resolve()
    return (path.name == "gatherd" and path.parent.name) or path.name
