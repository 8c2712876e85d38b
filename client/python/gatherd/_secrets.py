from . import _native


def redacted(text: str) -> str:
    """Call it before a text is cut, since half of a credential is not recognized."""
    return _native.redacted(text.encode(errors="backslashreplace")).decode(errors="replace")
