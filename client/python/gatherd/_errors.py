import os
import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that gatherd raises. `ranks` lists the ranks at fault."""

    def __init__(self, message: str = "", ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks: list[int] = list(ranks)


class Mismatch(Error):
    """The members of a group made different calls. The next round works."""


class InvalidData(Error, ValueError):
    """Values that have no result, such as an integer sum that overflows. The next round works."""


class Timeout(Error):
    """A deadline passed. The next round works."""


class TooLarge(Error):
    """A round does not fit in the chief's `max_round_bytes`. The next round works."""


class RankLost(Error):
    """A member has gone. This ends its groups' collectives for the attempt; `log` carries on."""


class ChiefLost(Error):
    """The chief has gone. This ends the group's collectives for the attempt; `log` carries on."""


class Refused(Error):
    """The chief turned this worker away."""


class InvalidArgument(Error, ValueError):
    """An argument or a setting that cannot work."""


class UnsupportedType(Error, TypeError):
    """A value of a type that gatherd cannot reduce or send."""


PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the first line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
