"""The same inputs through gatherd and through torch.distributed give the same results."""

import sys
from pathlib import Path

from harness import cli


def test_collectives_and_adapters_agree_with_the_real_packages(job):
    script = Path(__file__).with_name("gloo_rank.py")
    result = cli("run", "-n", 3, "--dir", job.dir, "--", sys.executable, script)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("all agree") == 3
