"""The program of a rank that `Job.start` has started."""

import pickle
import signal
import sys
from pathlib import Path

import gatherd

# A shell that runs the tests in the background has SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The body may refer to its test's module.
sys.path += map(str, Path(__file__).parents[1].iterdir())
stem = sys.argv[1]
body, options = pickle.loads(Path(f"{stem}.task").read_bytes())
with gatherd.connect(**{"timeout": 60, "connect_timeout": 60, **options}) as worker:
    result = body(worker)
Path(f"{stem}.result").write_bytes(pickle.dumps(result))
