"""The same inputs through gatherd and through torch.distributed give the same results."""

from pathlib import Path

from harness import cli


def test_collectives_and_adapters_agree_with_the_real_packages(job, preloaded):
    script = Path(__file__).with_name("gloo_rank.py")
    result = cli("run", "-n", 3, "--dir", job.dir, "--", *preloaded, script)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("all agree") == 3
