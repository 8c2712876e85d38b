"""The command lines of `gatherd view`, `report` and `forward`, and the Parquet of `export`."""

import argparse
from pathlib import Path

from ._errors import Error
from ._reading.extras import MissingExtra, needing
from ._reading.terminal import say


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gatherd")
    commands = parser.add_subparsers(dest="command")

    def add(name: str, description: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            description=description,
            epilog=f"Examples:\n  gatherd {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    view = add(
        "view",
        "Show runs in the browser, while they go on or afterwards.",
        "runs/exp1\n  gatherd view runs --port 8000",
    )
    view.add_argument(
        "dirs", metavar="DIR", type=Path, nargs="*", help="runs, or folders of runs (default: .)"
    )
    view.add_argument(
        "--port", metavar="N", type=int, default=0, help="on 127.0.0.1 (default: a free one)"
    )

    report = add(
        "report",
        "Write runs as one HTML page that needs no network.",
        "runs/exp1 runs/exp2 -o report.html",
    )
    report.add_argument(
        "dirs", metavar="DIR", type=Path, nargs="+", help="runs, or folders of runs"
    )
    report.add_argument(
        "-o", "--output", metavar="FILE", type=Path, default="report.html", help="(%(default)s)"
    )

    parquet = commands.add_parser("parquet")
    parquet.add_argument("dir", type=Path)
    parquet.add_argument("--output", type=Path, required=True)
    parquet.add_argument("--keys", action="append")
    parquet.add_argument("--all", action="store_true")

    forward = add(
        "forward",
        "Send a run to a tracker until it ends. Started again, it goes on where it stopped.",
        "runs/exp1 --to wandb --project my-project",
    )
    forward.add_argument("dir", metavar="DIR", type=Path, help="the run")
    forward.add_argument("--to", required=True, choices=["wandb", "mlflow"])
    forward.add_argument("--project", help="the project, or MLflow's experiment")
    forward.add_argument("--name", help="what the tracker calls the run (the directory's name)")
    forward.add_argument("--wait", action="store_true", help="wait for a run that has not begun")
    forward.add_argument("--no-follow", action="store_true", help="send what is there and exit")
    forward.add_argument(
        "--fresh",
        action="store_true",
        help="send the run again, as another run in the tracker",
    )
    forward.add_argument(
        "--state", metavar="FILE", type=Path, help="where it keeps its place (DIR/forward-TO.json)"
    )
    return parser


def run(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    try:
        if options.command == "view":
            with needing("view", "report"):
                from ._view.server import serve
            serve(options.dirs or [Path()], options.port)
        elif options.command == "report":
            with needing("report", "report"):
                from ._view.report import write_report
            write_report(options.dirs, options.output)
        elif options.command == "parquet":
            with needing("export --format parquet", "report"):
                from ._table import Choice, write_parquet
            write_parquet(options.dir, Choice(options.keys, None, options.all), options.output)
        else:
            from ._forward.forwarder import forward

            forward(options)
    except (Error, MissingExtra, OSError) as error:
        say("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
