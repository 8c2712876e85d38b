import json
import os
from importlib.resources import files
from pathlib import Path
from string import Template

from plotly.offline import get_plotlyjs

from .._errors import Error, InvalidArgument
from .._reading.files import replace_file
from .run_view import view_of

_MOST_RUNS = 16


def write_report(dirs: list[Path], output: Path) -> None:
    dirs = list(dict.fromkeys(dirs))
    if len(dirs) > _MOST_RUNS:
        raise InvalidArgument(f"a report takes at most {_MOST_RUNS} runs, not {len(dirs)}")
    is_stream = output.exists() and not output.is_file()
    if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        raise InvalidArgument(f'cannot write "{output}"; choose another file with -o')
    if output.name in ("metrics.jsonl", "run.json"):
        raise InvalidArgument(f'"{output}" is the name of a file of a run; choose another with -o')
    runs = [view_of(dir, len(dirs)) for dir in dirs]
    parts = files(__package__)
    page = Template(parts.joinpath("report.html").read_text("utf-8")).substitute(
        plotly=get_plotlyjs(),
        # With no "<" in it, no text can end its element.
        runs=json.dumps(runs, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        plots=parts.joinpath("report_plots.js").read_text("utf-8"),
        script=parts.joinpath("report.js").read_text("utf-8"),
    )
    try:
        if is_stream:
            output.write_text(page, "utf-8")
        else:
            replace_file(output, page)
    except OSError as error:
        raise Error(f'cannot write "{output}": {error.strerror}') from error
