import os
import re
import shlex
import signal
from pathlib import Path

import gatherd
from harness import PROGRAM, ROOT, wait_for

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)


def test_it_runs_as_printed(job, preloaded):
    [program, own_loop], [printed] = blocks("python"), blocks("console")
    Path("train.py").write_text(program)
    outputs = []
    for command in "".join(blocks("sh")).splitlines():
        if command.startswith("gatherd run"):
            loop = re.search(r"^for step.*?\n\n", program, re.MULTILINE | re.DOTALL)[0]
            Path("train.py").write_text(program.replace(loop, own_loop))
        path = {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
        command = command.replace("-- python", f"-- {shlex.join(preloaded)}")
        shell = job.spawn("bash", "-c", f"exec {command}", env=path)
        if "--hang" in command:
            wait_for(Path("runs/bad/run.json").exists, "the ranks")
            wait_for(lambda: Path("runs/bad/metrics.jsonl").stat().st_size, "a row")
            wait_for(lambda shell=shell: "has not entered" in shell.output, "the finding")
            shell.send_signal(signal.SIGINT)
        outputs.append((shell.wait(), shell.output))
    codes, (_, tail, _, _, status, _, _) = zip(*outputs, strict=True)
    assert codes[:3] + codes[4:] == (0, 0, 0, 3, 0, 0), outputs

    table = gatherd.table("runs/good")
    assert table["lr"].tolist() == [0.05] * 200 and table["grad/0.weight/norm"].count() == 10
    assert table["loss"][-20:].mean() < table["loss"][:20].mean() / 2
    assert "step 199  loss=" in tail
    assert gatherd.table("runs/own")["samples"].tolist() == [48] * 200

    def gist(text):
        return re.sub(r"\(.*?\)|[\d.]+ s\b", "", " ".join(text.split()))

    assert gist(status).startswith(gist(printed.removesuffix("[...]\n")))
    assert "it is in load_batch at train.py:" in Path("both.html").read_text()
