"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*measures: Callable[[], float], repeats: int = 15) -> list[float]:
    """They take turns, so that a change in the machine's speed affects them alike."""
    samples = [[measure() for measure in measures] for _ in range(repeats + 2)][2:]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def report(work: str, ours: float, peer_name: str, peer: float, target: float) -> None:
    """Prints a row of a Markdown table. `target` is the largest ratio that passes."""
    ratio = ours / peer
    verdict = "met" if ratio <= target else "MISSED"
    times = f"{ours * 1e6:,.1f} µs | {peer_name} | {peer * 1e6:,.1f} µs"
    print(f"| {work} | {times} | {ratio:.2f} | {target}, {verdict} |", flush=True)


HEADER = "| Work | gatherd | Peer | Its time | Ratio | Target |\n|---|---|---|---|---|---|"
