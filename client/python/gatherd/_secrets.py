from . import _native


def as_utf8(text: str) -> str:
    """A file's name may hold surrogates, which no encoder takes."""
    return text.encode(errors="backslashreplace").decode()


def redacted(text: str) -> str:
    """Call it before a text is cut, since half of a credential is not recognized."""
    return _native.redacted(text.encode(errors="backslashreplace")).decode(errors="replace")
