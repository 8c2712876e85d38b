"""`gatherd report`: the page, with the answers to all its questions frozen in."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from .._errors import Error, InvalidArgument
from .._reading.files import write_output
from .._reading.finding_runs import runs_below
from .._reading.terminal import Progress, say
from .curves import Window
from .html import page_with
from .viewed_run import ViewedRun

_MOST_RUNS = 200

# What all runs of a report share, so that its file stays near 20 MiB at most.
_CURVES = 30_000
_POINTS = 400_000
_CELLS = 200_000
_BARS = 100_000
_LETTERS = 500_000

_MOST_POINTS = 2000
_CURVES_AT_ONCE = 2000


def write_report(dirs: list[Path], output: Path) -> None:
    runs = runs_below(dirs)
    for dir in dirs:
        if not any(run.resolve().is_relative_to(dir.resolve()) for run in runs.values()):
            raise InvalidArgument(f'"{dir}" is not a run directory, and has none below it')
    if len(runs) > _MOST_RUNS:
        raise InvalidArgument(f"a report takes at most {_MOST_RUNS} runs, not {len(runs)}")

    def make() -> Callable[[BinaryIO], object]:
        with Progress() as progress:
            frozen = [_frozen(name, dir, len(runs), progress) for name, dir in runs.items()]
        page = page_with({"runs": frozen}).encode()
        return lambda file: file.write(page)

    write_output(output, make)


def _frozen(name: str, dir: Path, runs: int, progress: Progress) -> dict[str, Any]:
    run = ViewedRun(name, dir, lambda done: progress.show(f"{name}: {done:.0%} read"))
    run.read_rows()
    run.read_status()
    run.read_account()
    summary, keys = run.summary(), run.keys()
    if run.problem and runs == 1:
        raise Error(run.problem)
    if summary["step"] is None:
        say("note", f'"{name}" has no rows yet, so its report has no curves')
    headlines = keys["headlines"]
    others = [name for name in keys["curves"] if name not in headlines]
    if len(others) > _CURVES // runs:
        say("note", f'the report has {_CURVES // runs:,} of the curves of "{name}"; view has all')
        others = others[: _CURVES // runs]
    keys["curves"] = [*headlines, *others]

    def most_points(curves: int) -> int:
        return max(8, min(_MOST_POINTS, _POINTS // 2 // runs // max(1, curves)))

    with_bands = run.has_several_ranks()
    curves = run.curves(
        headlines, Window(most_points=most_points(2 * len(headlines)), with_bands=with_bands)
    )
    for start in range(0, len(others), _CURVES_AT_ONCE):
        progress.show(f"{name}: {start:,} of {len(others):,} curves drawn")
        some = others[start : start + _CURVES_AT_ONCE]
        curves |= run.curves(some, Window(most_points=most_points(len(others))))

    def share(budget: int, sort: str) -> int:
        return budget // runs // max(1, len(keys[sort]))

    keys["arrays"] = keys["arrays"][: max(1, _BARS // runs // 130)]
    steps = max(1, min(8, share(_BARS, "arrays") // 130))
    return {
        "summary": summary,
        "keys": keys,
        "story": run.story(),
        "curves": curves,
        "array": {one: run.array(one, steps) for one in keys["arrays"]},
        "text": {one: run.text(one, max(200, share(_LETTERS, "texts"))) for one in keys["texts"]},
        "layers": {one: run.layers(one, share(_CELLS, "layers")) for one in keys["layers"]},
        "machines": _within(run.machines(), 4 * _CELLS // runs),
    }


def _within(maps: dict[str, Any], most_cells: int) -> dict[str, Any]:
    kept = {}
    for name, one in maps.items():
        if most_cells > 0:
            kept[name] = one
        most_cells -= len(one["cells"]) // 5
    return kept
