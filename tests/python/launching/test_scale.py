from contextlib import ExitStack

import wire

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
