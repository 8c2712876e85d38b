import json
import os
import shutil

import gatherd
from harness import resident_mib

STEPS = 1_000_000


def footprint(pid):
    """Resident MiB, descriptors and threads."""
    return resident_mib(pid), *(len(os.listdir(f"/proc/{pid}/{part}")) for part in ("fd", "task"))


def test_memory_and_descriptors_stay_flat_over_a_million_steps(job):
    def body(w):
        chief = json.loads((w.dir / "chief.json").read_text())["pid"]
        samples = []
        for step in range(STEPS):
            with w.timer("step"):
                pass
            w.log({"loss": 0.5, "n": gatherd.sum(1)}, step=step)
            if step % 1000 == 0:
                w.flush()
                w.reduce({"x": step}, step=step, phase="val")
            if step % 10_000 == 0:
                samples.append((footprint("self"), footprint(chief)))
        return samples

    for samples in job.run(2, body):
        for process in zip(*samples, strict=True):
            # The least of each stretch, as buffers and files come and go.
            early, late = (
                [min(column) for column in zip(*part, strict=True)]
                for part in (process[20:40], process[-20:])
            )
            print(f"MiB, descriptors, threads: {early}, then {late}")
            assert late[0] - early[0] < 8 and late[1:] == early[1:]
    with open(job.dir / "metrics.jsonl", "rb") as rows:
        assert sum(b'"loss":0.5,"n":2,' in row for row in rows) == STEPS
    shutil.rmtree(job.dir)
