"""How far a run has been forwarded, in a file that outlasts the forwarder."""

import fcntl
import json
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from .._errors import Error
from .._reading.files import replace_file


@dataclass
class Bookmark:
    #: Names the run in the tracker.
    identity: str = field(default_factory=lambda: secrets.token_hex(8))
    project: str | None = None
    #: Where the tracker has said that the run is.
    place: str = ""
    #: The place of the run that this one replaces, since that has outdated points.
    replaces: str = ""
    #: The lines of the record that were there at first, or -1 until they are counted.
    joined_lines: int = -1
    #: The entries that the tracker has for good, and the time and step of the last.
    sent: int = 0
    last: str = ""

    @staticmethod
    def read(path: Path) -> "Bookmark":
        try:
            bookmark = Bookmark(**json.loads(path.read_text("utf-8-sig")))
            if bookmark.sent >= 0 and bookmark.joined_lines >= -1 and bookmark.identity.isalnum():
                return bookmark
        except FileNotFoundError:
            return Bookmark()
        except (ValueError, TypeError, AttributeError):
            pass
        raise Error(f'"{path}" is damaged; --fresh sends the run again, as a new one')

    def write(self, path: Path) -> None:
        replace_file(path, json.dumps(asdict(self)))


def lock_for(path: Path) -> IO[str]:
    try:
        lock = path.with_name(f"{path.name}.lock").open("a")
    except OSError as error:
        raise Error(
            f'cannot write "{path}": {error.strerror}; choose a file with --state'
        ) from error
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        lock.close()
        raise Error(f'another forwarder is using "{path}"') from None
    return lock
