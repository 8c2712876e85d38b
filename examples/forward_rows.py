"""Forwards a run's rows to any tracker, from a process of its own, until the run ends.

python examples/forward_rows.py runs/exp1

A step comes again when its row is amended or the job rolls back. Its last value is the right one.
"""

import sys

import gatherd


def send_to_tracker(metrics: dict[str, float], step: int) -> None:
    """Call your tracker here, such as `mlflow.log_metrics(metrics, step=step)`."""
    print(step, metrics, flush=True)


def main() -> None:
    for row in gatherd.read(sys.argv[1], follow=True):
        if row.get("late"):  # It holds only a part of its step's values.
            continue
        numbers = {
            f"{row['phase']}/{key}": float(value)
            for key, value in row["metrics"].items()
            if isinstance(value, (int, float))
        }
        send_to_tracker(numbers, row["step"])


if __name__ == "__main__":
    main()
