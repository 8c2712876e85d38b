import sys
from typing import Any

from . import _native
from ._errors import InvalidArgument

_HOST = -1, 0


class Timer:
    __slots__ = ("_device", "_name", "_sections", "_session")

    def __init__(self, session: _native.Session, name: str, device: Any) -> None:
        self._session = session
        self._name = name
        self._device = device
        self._sections: list[_native.Section | None] = []

    def __enter__(self) -> None:
        clock = _HOST if self._device is None else _device_and_stream(self._device)
        if clock is None:
            reason = f"only the CPU and CUDA streams can be timed, not {self._device}"
            self._session.skip_timer(self._name, reason)
        self._sections.append(clock and self._session.begin_section(self._name, *clock))

    def __exit__(self, *exception: object) -> None:
        if section := self._sections.pop():
            self._session.end_section(self._name, section)


def _device_and_stream(device: Any) -> tuple[int, int] | None:
    """The index of a CUDA device and its current stream. None for one that cannot be timed."""
    if hasattr(device, "platform"):
        # JAX does not show its streams.
        return _HOST if device.platform == "cpu" else None
    kind, _, number = (f"cuda:{device}" if isinstance(device, int) else str(device)).partition(":")
    if not kind.isalpha() or not (number or "0").isdecimal() or len(number) > 4:
        raise InvalidArgument(f'device is {device!r}, and must be like "cpu", "cuda" or "cuda:1"')
    if kind == "cpu":
        return _HOST
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if kind != "cuda" or (torch and torch.version.hip):
        return None
    if torch and torch.cuda.is_available():
        stream = torch.cuda.current_stream(int(number) if number else None)
        return stream.device.index, stream.cuda_stream
    if cupy:
        index = int(number) if number else cupy.cuda.get_device_id()
        return index, cupy.cuda.get_current_stream(index).ptr
    return int(number or 0), 0
