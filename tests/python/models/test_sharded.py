"""Runs the scripts whose ranks check distributed tensors and `watch`."""

import sys

import pytest

from harness import checks_on_ranks


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("script", "ranks", "checks"),
    [("dtensor_rank.py", 4, 15), ("watch_rank.py", 4, 13), ("jax_rank.py", 2, 4)],
)
def test_on_ranks(tmp_path, preloaded, script, ranks, checks):
    python = [sys.executable] if script == "jax_rank.py" else preloaded
    failures = checks_on_ranks(tmp_path, script, ranks, python)
    assert len(failures) == checks
    assert not any(failures.values()), "".join(failures.values())
