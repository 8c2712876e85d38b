import json
from contextlib import ExitStack

import gatherd
import wire
from harness import cli, error_of, wait_for

KEYS = [f"layer{index}/norm" for index in range(3000)]


def reply_size(job, size):
    """Checks a round in which rank r has r + k for key k."""
    with ExitStack() as stack:
        workers = [stack.enter_context(job.connect(rank, size)) for rank in range(1, size)]
        raw = stack.enter_context(wire.RawWorker(job.chief_file()["local_address"]))
        attempt = raw.join(0, size)["attempt"]
        handles = [
            w.reduce({key: float(w.rank + k) for k, key in enumerate(KEYS)}, async_op=True)
            for w in workers
        ]
        payload = b"".join(wire.text(key) + wire.single_mean(k) for k, key in enumerate(KEYS))
        raw.send(wire.contribution(0, wire.REDUCE, payload, attempt))
        means = {key: (size - 1) / 2 + k for k, key in enumerate(KEYS)}
        assert all(handle.wait() == means for handle in handles)
        reply = raw.ack()[2]
        raw.leave()
    return len(reply)


def test_256_ranks_with_3000_keys_get_a_reply_no_larger_than_that_of_two(job):
    job.start_chief()
    assert reply_size(job, 256) == reply_size(job, 2)


def test_errors_and_status_of_a_million_ranks_fit_on_a_screen(job):
    size = 1_048_576
    job.start_chief("--relays", "on")
    with job.connect(0, size) as first, job.connect(size - 1, size):
        error = error_of(first.barrier, timeout=0.2)
        assert isinstance(error, gatherd.Timeout) and len(error.ranks) == size - 1
        assert f"1 of {size} ranks arrived" in str(error) and len(str(error)) < 1000

        def from_the_chief(*flags):
            output = cli("status", *flags, job.dir).stdout
            return "does not answer" not in output and output

        status = json.loads(wait_for(lambda: from_the_chief("--json")))
        assert status["chief"] and status["world_size"] == sum(status["states"].values()) == size
        assert status["states"]["never seen"] == size - 2
        assert {0, 1, size - 1} <= {rank["rank"] for rank in status["ranks"]}
        screen = wait_for(from_the_chief)
        assert f"{size - 2} never seen" in " ".join(screen.split())
        assert len(screen.splitlines()) <= 24 and len(screen) < 2000
    assert "world size" in str(error_of(job.connect, 0, size + 1))
