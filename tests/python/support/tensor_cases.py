"""Tensors of every type and layout, and what exact arithmetic makes of them."""

import math
from fractions import Fraction

import numpy as np
import torch

import gatherd

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool]
DTYPES += [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]

LAYOUTS = {
    "dense": lambda t: t,
    "offset": lambda t: t.ravel()[3:-2],
    "transposed": lambda t: t.permute(2, 0, 1),
    "sliced": lambda t: t[1:, ::2, 5:300],
    "column": lambda t: t[:, :, 7],
    "broadcast": lambda t: t[:1, :, :9].expand(4, -1, -1),
    "0-d": lambda t: t[1, 2, 3],
    "empty": lambda t: t[:, :0],
}


def sample(dtype, layout, device, width=311):
    """A value, a mask and a weight. The mask's strides differ from the value's."""
    generator = torch.Generator().manual_seed(0)
    numbers = torch.rand(3, 5, width, generator=generator, dtype=torch.float64)
    x = numbers > 0.3 if dtype == torch.bool else (numbers * 120 - 50 * dtype.is_signed).to(dtype)
    where = (torch.rand(width, 5, 3, generator=generator) > 0.4).permute(2, 1, 0)
    weight = torch.randint(4, (3, 5, width), generator=generator).float()
    return [LAYOUTS[layout](tensor.to(device)) for tensor in (x, where, weight)]


def all_reducers(x, where, weight):
    metrics = {
        "weighted": gatherd.mean(x, weight=weight, where=where),
        "each": gatherd.sum(x, where=where, elementwise=True),
    }
    for name in ("mean", "sum", "min", "max", "norm", "stats"):
        metrics[name] = getattr(gatherd, name)(x)
        metrics[f"masked {name}"] = getattr(gatherd, name)(x, where=where)
    return metrics


def distributions(x, where):
    return {"quantiles": gatherd.quantiles(x), "histogram": gatherd.histogram(x, where=where)}


def exact_results(x, where, weight):
    values, mask, weights = (tensor.cpu().reshape(-1).tolist() for tensor in (x, where, weight))
    as_sum = float if x.is_floating_point() else int
    pairs = [
        (Fraction(v), Fraction(w)) for v, w, m in zip(values, weights, mask, strict=True) if m and w
    ]
    each = np.reshape([as_sum(v * m) for v, m in zip(values, mask, strict=True)], x.shape)
    results = {
        "weighted": float(sum(v * w for v, w in pairs) / sum(w for _, w in pairs))
        if pairs
        else None,
        "each": each if any(mask) else None,
    }
    selected = [v for v, m in zip(values, mask, strict=True) if m]
    masked = {f"masked {key}": result for key, result in unweighted(selected, as_sum).items()}
    return results | unweighted(values, as_sum) | masked


def unweighted(values, as_sum):
    count, low, high = len(values), min(values, default=0), max(values, default=0)
    total, squares = sum(map(Fraction, values)), sum(Fraction(v) ** 2 for v in values)
    mean = Fraction(total, count or 1)
    results = {
        "mean": float(mean),
        "sum": as_sum(total),
        "min": low,
        "max": high,
        "norm": math.sqrt(squares),
        "stats/mean": float(mean),
        "stats/std": math.sqrt(Fraction(squares, count or 1) - mean**2),
        "stats/min": float(low),
        "stats/max": float(high),
    }
    return (results if count else dict.fromkeys(results)) | {
        "stats/count": count,
        "stats/nonfinite": 0,
    }


def assert_close(results, expected, tolerance=1e-12):
    assert results.keys() == expected.keys()
    for key, want in expected.items():
        got = results[key]
        assert type(got) is type(want), (key, got, want)
        if isinstance(want, float):
            assert math.isclose(got, want, rel_tol=tolerance), (key, got, want)
        else:
            assert np.array_equal(got, want), (key, got, want)
