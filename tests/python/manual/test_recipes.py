"""Runs the recipes' commands on jobs that have the trouble. test_manual.py runs their Python."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import gatherd
from harness import PROGRAM, ROOT, cli, wait_for

RECIPES = (ROOT / "docs" / "recipes.md").read_text()
TRAINER = """
import os, time, torch, torch.distributed as dist

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        time.sleep(600 if os.environ.get("HANG") == f"{dist.get_rank()}:{index}" else 0.2)
        return torch.ones(4)

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(Slow()):
    model(batch).sum().backward()
    optimizer.step()
dist.destroy_process_group()
"""


def code_of(title, language="sh"):
    section = RECIPES[RECIPES.index(f"# {title}\n") :]
    return re.search(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)[1]


def shell(job, code, **variables):
    path = f"{PROGRAM.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return job.spawn("bash", "-ec", code, env={"PATH": path, **variables})


def start_job(job, **variables):
    Path("train.py").write_text(TRAINER)
    return shell(job, "exec " + code_of("Recipes"), **variables)


def test_my_job_hung(job):
    launcher = start_job(job, HANG="1:2", GATHERD_STALL_AFTER=2)
    wait_for(lambda: "has not entered" in launcher.output, "the finding")
    asked = shell(job, code_of("My job hung"))
    assert asked.wait() == 3
    assert asked.output.startswith("unhealthy: rank 1 ")
    assert re.search(r"^ *> .*train\.py:9", asked.output, re.MULTILINE)
    launcher.send_signal(signal.SIGINT)
    launcher.wait()


def test_my_job_is_slow(job):
    start_job(job).succeed()
    asked = shell(job, code_of("My job is slow"))
    asked.succeed()
    assert re.search(r"^data .* __getitem__ at train\.py:9", asked.output, re.MULTILINE)


def test_i_have_only_dumps(job):
    Path("dumps").mkdir()
    variables = {"TORCH_FR_DUMP_TEMP_FILE": "dumps/trace_rank_", "PYTHONPATH": ROOT / "bench"}
    script = ROOT / "tests/python/support/stopped_device.py"
    # `cat` ends only when every rank has.
    shell(job, f"python {script} 2>&1 | cat", **variables).succeed()
    asked = shell(job, code_of("I have only last night's dumps"))
    assert asked.wait() == 3
    text = " ".join(asked.output.split())
    assert "rank 1 has not entered all_reduce 3 of group default_pg" in text
    assert "stopped_device.py:22" in text
    [finding] = json.loads(cli("diagnose", "--json", "dumps").stdout)["findings"]
    assert (finding["kind"], finding["ranks"], finding["certain"]) == ("stuck", [1], True)


def test_compare_a_sweep(job, capsys):
    for name, losses in {"slow": (3, 2), "fast": (3, 1)}.items():
        with gatherd.connect(dir=f"runs/{name}") as w:
            for step, loss in enumerate(losses):
                w.log({"loss": loss}, step=step)
    exec(code_of("Compare a sweep", "python"), {})
    assert re.findall(r"(fast|slow) +(\d)", capsys.readouterr().out) == [
        ("fast", "1"),
        ("slow", "2"),
    ]


def test_the_slurm_recipe_is_the_script_that_test_slurm_submits():
    command, script, *_ = code_of("Restart by itself under Slurm").split()
    assert command == "sbatch" and (ROOT / script).is_file()
    assert f'"$checkout/{script}"' in (ROOT / "scripts/test-slurm").read_text()
