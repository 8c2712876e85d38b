from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter


def plot_rounds(seconds: dict[int, tuple[float, float]], path: Path) -> None:
    """For each number of ranks, gatherd's and the floor's time per round."""
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for column, name in enumerate(("gatherd: reduce of 20 floats", "bare libzmq: gather and ack")):
        axes.loglog(
            list(seconds), [1000 * pair[column] for pair in seconds.values()], "o-", label=name
        )
    axes.set_xscale("log", base=2)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set(xlabel="ranks, in up to 4 processes", ylabel="ms per round")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
