"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*measures: Callable[[], float], repeats: int = 15, warm_ups: int = 2) -> list[float]:
    """They take turns, so that a change in the machine's speed affects them alike."""
    samples = [[measure() for measure in measures] for _ in range(repeats + warm_ups)][warm_ups:]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def time_text(seconds: float) -> str:
    scale, unit = next(
        pair
        for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= pair[0] or pair[1] == "µs"
    )
    return f"{seconds / scale:.3g} {unit}"


def verdict(figure: float, most: float | None) -> str:
    return "" if most is None else f"{most:.3g}, {'met' if figure <= most else 'MISSED'}"


def report(work: str, ours: float, peer_name: str, peer: float, target: float | None) -> None:
    """Prints a row of a Markdown table. `target` is the largest ratio that passes."""
    ratio = ours / peer
    times = f"{time_text(ours)} | {peer_name} | {time_text(peer)}"
    print(f"| {work} | {times} | {ratio:.3f} | {verdict(ratio, target)} |", flush=True)


def report_limit(work: str, figure: float, most: float | None, unit: str) -> None:
    print(f"| {work} | {figure:.3g} {unit} | | | | {verdict(figure, most)} |", flush=True)


HEADER = "| Work | gatherd | Peer | Its time | Ratio | At most |\n|---|---|---|---|---|---|"
