from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ImportError):
    pass


@contextmanager
def needing(what: str, extra: str) -> Iterator[None]:
    """Turns a missing module in its block into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(f"{what} needs {error.name}: pip install 'gatherd[{extra}]'") from error
