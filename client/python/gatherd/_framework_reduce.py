"""Reduces a tensor with its own framework, on a device where the shim cannot run.

Only the results are copied, which waits for the device. So the arithmetic must be written again in
the framework's own operations, and the tests hold it equal to the kernels'. C++ merges and finishes
the results. Imported on first use.
"""

import math
import sys
from typing import Any

from . import _arrays

# Bounds the device memory that the intermediate results take.
_CHUNK = 2**22
# Copying these is quicker than launching the kernels.
_FEW = 1024
_WORD = 2**32 - 1

Fields = tuple[Any, ...]


def reduce(
    fold: str, exact: bool, value: Any, weight: Any, where: Any, position: int
) -> tuple[int, list[Fields]] | None:
    """The number of elements and the states of their chunks. None if it must be copied."""
    operands = [
        _arrays.plain_tensor(x) if _arrays.is_torch(type(x)) else x for x in (value, weight, where)
    ]
    value = operands[0]
    framework = _Framework.of(value)
    shape = tuple(getattr(value, "shape", ()))
    count = math.prod(shape)
    if framework is None or count <= _FEW:
        return None
    if any(x is not None and tuple(getattr(x, "shape", ())) != shape for x in operands):
        return None
    is_float = "float" in str(value.dtype)
    keeps_bits = fold == "checksum" or (exact and not is_float)
    if (
        "complex" in str(value.dtype)
        or "uint64" in str(value.dtype)
        or (keeps_bits and not framework.is_wide)
    ):
        return None
    if fold in ("squares", "content", "moments") and not framework.can_square(value):
        return None
    flat = [None if x is None else x.reshape(-1) for x in operands]
    states = []
    for start in range(0, count, _CHUNK):
        x, weights, mask = (None if x is None else x[start : start + _CHUNK] for x in flat)
        if fold == "checksum":
            states.append(framework.checksum(x, position + start))
            continue
        selected = framework.selection(x, mask)
        if keeps_bits:
            states.append(framework.integers(fold, x, selected))
        elif fold == "content":
            squares = framework.cell("squares", framework.real(x), selected, None)
            states.append((*squares, *framework.fingerprint(x, selected, start)))
        elif fold == "moments":
            states.append(framework.moments(framework.real(x), selected))
        elif fold == "sketch":
            states.append(framework.sketch(framework.real(x), selected))
        else:
            states.append(framework.cell(fold, framework.real(x), selected, weights))
    return count, states


class _Framework:
    """Uses only what PyTorch, JAX and CuPy have in common."""

    def __init__(self, namespace: Any, is_wide: bool) -> None:
        self.xp = namespace
        # Whether it has 64-bit types on that device.
        self.is_wide = is_wide

    @staticmethod
    def of(value: Any) -> "_Framework | None":
        if _arrays.is_torch(type(value)):
            return _Framework(sys.modules["torch"], value.device.type != "mps")
        if type(value).__module__.partition(".")[0] == "cupy":
            return _Framework(sys.modules["cupy"], True)
        if _arrays.is_jax(type(value)):
            return _Framework(sys.modules["jax.numpy"], sys.modules["jax"].config.jax_enable_x64)
        return None

    def real(self, x: Any) -> Any:
        return self.xp.asarray(x, dtype=self.xp.float64 if self.is_wide else self.xp.float32)

    def can_square(self, x: Any) -> bool:
        limit = 1e100 if self.is_wide else 1e15
        if "float" not in str(x.dtype) or (self.is_wide and "64" not in str(x.dtype)):
            return True
        [largest] = self.fetch(abs(self.real(x)).max())
        return bool(largest == 0 or 1 / limit < largest < limit)

    def fetch(self, *scalars: Any) -> list[Any]:
        return list(self.xp.stack([self.real(scalar) for scalar in scalars]).tolist())

    def selection(self, x: Any, mask: Any) -> Any:
        return self.xp.ones_like(x, dtype=bool) if mask is None else self.real(mask) != 0

    def extremes(self, x: Any, selected: Any) -> tuple[Any, Any]:
        return self.xp.where(selected, x, math.inf).min(), self.xp.where(
            selected, x, -math.inf
        ).max()

    def cell(self, fold: str, x: Any, selected: Any, weights: Any) -> Fields:
        xp = self.xp
        if fold in ("least", "greatest"):
            return tuple(self.fetch(selected.sum(), self.extremes(x, selected)[fold == "greatest"]))
        weights = (
            self.real(selected) if weights is None else xp.where(selected, self.real(weights), 0)
        )
        terms = xp.where(weights != 0, x * (x if fold == "squares" else weights), 0)
        weight, total, lightest = self.fetch(weights.sum(), terms.sum(), weights.min())
        if not (lightest >= 0 and math.isfinite(weight)):
            raise TypeError("a weight is negative, infinite or NaN")
        return weight, total

    def integers(self, fold: str, x: Any, selected: Any) -> Fields:
        xp = self.xp
        wide = xp.asarray(x, dtype=xp.int64)
        if fold == "total":
            # The halves are added apart, so that neither sum can overflow.
            wide = xp.where(selected, wide, 0)
            sums = selected.sum(), (wide >> 32).sum(), (wide & _WORD).sum()
            count, upper, lower = xp.stack(sums).tolist()
            return float(count), (upper << 32) + lower
        if fold == "least":
            extreme = xp.where(selected, wide, 2**63 - 1).min()
        else:
            extreme = xp.where(selected, wide, -(2**63)).max()
        count, found = xp.stack([selected.sum(), extreme]).tolist()
        return float(count), bool(found) if "bool" in str(x.dtype) else found

    def moments(self, x: Any, selected: Any) -> Fields:
        xp = self.xp
        finite = selected & xp.isfinite(x)
        mean = xp.where(finite, x, 0).sum() / self.real(finite.sum())
        squares = (xp.where(finite, x - mean, 0) ** 2).sum()
        odd = [(selected & kind).sum() for kind in (xp.isnan(x), x == math.inf, x == -math.inf)]
        count, *reals, nans, highs, lows = self.fetch(
            finite.sum(), mean, squares, *self.extremes(x, finite), *odd
        )
        kinds = (nans > 0) + 2 * (highs > 0) + 4 * (lows > 0)
        return int(count), int(nans + highs + lows), *(reals if count else [0.0] * 4), kinds

    def sketch(self, x: Any, selected: Any) -> Fields:
        xp = self.xp
        finite = selected & xp.isfinite(x)
        magnitudes = xp.asarray(abs(xp.where(finite, x, 0)), dtype=xp.float32).view(xp.int32)
        rounded = xp.clip((magnitudes + 0x7FFF + ((magnitudes >> 16) & 1)) >> 16, 0, 0x7F7F)
        counts = xp.bincount(xp.where(finite, 0x8000 + xp.where(x < 0, -rounded, rounded), 0))[1:]
        [used] = xp.where(counts > 0)
        entries = list(zip((used + 1).tolist(), counts[used].tolist(), strict=True))
        nonfinite, low, high = self.fetch((selected & ~finite).sum(), *self.extremes(x, finite))
        return int(nonfinite), *((low + 0.0, high + 0.0) if entries else (0.0, 0.0)), entries

    def fingerprint(self, x: Any, selected: Any, position: int) -> Fields:
        """As src/core/reduce/fingerprint.h defines it, but in 32 bits where there are no more."""
        xp, size = self.xp, x.dtype.itemsize
        whole, low = (xp.int64, _WORD) if self.is_wide else (xp.int32, -1)
        bits = xp.asarray(
            x if "bool" in str(x.dtype) else x.view(getattr(xp, f"int{8 * size}")), dtype=whole
        )
        words = (bits ^ ((bits >> 32) * 0x85EBCA6B) if size == 8 else bits) & (
            low if size >= 4 else 2 ** (8 * size) - 1
        )
        product = ((xp.cumsum(xp.ones_like(words), 0) + position) * (0x9E3779B1 - 2**32)) & low
        mixed = product ^ (product >> 15)
        total = xp.where(selected, words * (((mixed * mixed) & low) | 1), 0).sum()
        highest = xp.where(selected, words, words.min()).max()
        lowest = xp.where(selected, words, words.max()).min()
        total, highest, lowest, count = xp.stack([total, highest, lowest, selected.sum()]).tolist()
        # These two differ in some bit unless all are equal, and nothing else is asked of the bits.
        seen = ((highest | lowest) & _WORD, ~(highest & lowest) & _WORD) if count else (0, 0)
        return total % 2**64, *seen

    def checksum(self, x: Any, position: int) -> Fields:
        """As src/core/reduce/checksum.h defines it. Products and sums wrap around in 64 bits."""
        xp = self.xp
        size = x.dtype.itemsize

        def scrambled(words: Any, factor: int) -> Any:
            product = (words * factor) & _WORD
            return product ^ (product >> 15)

        if "bool" not in str(x.dtype):
            x = x.view(getattr(xp, f"int{8 * size}"))
        bits = xp.asarray(x, dtype=xp.int64)
        multipliers = scrambled(xp.cumsum(xp.ones_like(bits), 0) + position, 0x9E3779B1)
        low = scrambled(bits & min(2 ** (8 * size) - 1, _WORD), 0x85EBCA6B)
        high = scrambled((bits >> 32) & (_WORD if size == 8 else 0), 0x85EBCA6B)
        sums = (low * multipliers).sum(), (high * multipliers).sum(), (low + high).sum() & _WORD
        return len(x) * size, *(total % 2**64 for total in xp.stack(sums).tolist())
