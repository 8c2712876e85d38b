"""The program of a rank that `Job.start` has started."""

import pickle
import sys
from pathlib import Path

import gatherd

stem = sys.argv[1]
body, options = pickle.loads(Path(f"{stem}.task").read_bytes())
with gatherd.connect(**{"timeout": 60, "connect_timeout": 60, **options}) as worker:
    result = body(worker)
Path(f"{stem}.result").write_bytes(pickle.dumps(result))
