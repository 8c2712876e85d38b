import os
import secrets
import shutil
from pathlib import Path

from .. import _native


def replace_file(path: Path, text: str) -> None:
    """The old file stays whole until the new one is, even on a full disk."""
    path = path.resolve()
    draft = path.with_name(f".gatherd-{secrets.token_hex(8)}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def run_directory(given: str | os.PathLike[str]) -> Path:
    """A Trainer's run is `gatherd` in its output directory, and either names it."""
    return Path(os.fsdecode(_native.run_at(os.fsencode(given))))


def run_name(dir: Path) -> str:
    path = dir.resolve()
    return (path.name == "gatherd" and path.parent.name) or path.name
