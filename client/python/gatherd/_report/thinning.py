"""Makes long curves short enough for a page, and keeps what stands out in them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def thinned(values: NDArray[np.float64], most: int) -> NDArray[np.int64]:
    """Up to `most` positions: both ends, and the least and the greatest of each stretch.

    A stretch that has a NaN or an infinity also keeps its first, so that the curve shows a gap.
    """
    if len(values) <= most:
        return np.arange(len(values))
    is_finite = np.isfinite(values)
    stretches = max(1, (most - 2) // (2 if is_finite.all() else 3))
    width = math.ceil(len(values) / stretches)
    starts = np.arange(0, len(values), width)

    def in_rows(array: NDArray[Any], filler: float) -> NDArray[Any]:
        rows = np.full(len(starts) * width, filler, array.dtype)
        rows[: len(array)] = array
        return rows.reshape(-1, width)

    lowest = in_rows(np.where(is_finite, values, np.inf), np.inf).argmin(1)
    highest = in_rows(np.where(is_finite, values, -np.inf), -np.inf).argmax(1)
    bad = in_rows(~is_finite, False)
    first_bad = (starts + bad.argmax(1))[bad.any(1)]
    ends = [0, len(values) - 1]
    return np.unique(np.concatenate([ends, starts + lowest, starts + highest, first_bad]))


def spread_out(count: int, most: int) -> NDArray[np.int64]:
    """Up to `most` positions at even distances, the last one among them."""
    return np.unique(np.linspace(count - 1, 0, min(count, most)).round().astype(np.int64))


def bins_of(places: NDArray[Any], count: int) -> NDArray[np.int64]:
    first, last = places.min(), places.max()
    shares = (places - first) / (last - first) if last > first else np.zeros(len(places))
    return np.clip((shares * (count - 1)).round(), 0, count - 1).astype(np.int64)


def for_json(values: NDArray[Any], digits: int = 7) -> list[float | None]:
    """Whole numbers stay exact, and what is not finite becomes null."""
    return [
        None
        if not math.isfinite(value)
        else int(value)
        if value.is_integer() and abs(value) < 2**53
        else float(f"{value:.{digits}g}")
        for value in values.astype(np.float64).tolist()
    ]
