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
    [program], [printed] = blocks("python"), blocks("console")
    Path("train.py").write_text(program)
    outputs = []
    for command in "".join(blocks("sh")).splitlines():
        path = {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
        if "--hang" in command:
            command = command.replace("-- python", f"-- {shlex.join(preloaded)}")
        shell = job.spawn("bash", "-c", f"exec {command}", env=path)
        if "--hang" in command:
            wait_for(lambda shell=shell: "finding (stuck)" in shell.output, "the finding")
            shell.send_signal(signal.SIGINT)
        outputs.append((shell.wait(), shell.output))
    codes, (_, tail, _, _, status, _) = zip(*outputs, strict=True)
    assert codes[:3] + codes[4:] == (0, 0, 0, 3, 0), outputs

    table = gatherd.table("runs/good")
    assert table["samples"].tolist() == [96] * 200 and table["grad/0.weight/norm"].count() == 10
    assert table["loss"][-20:].mean() < table["loss"][:20].mean() / 2
    assert "step 199  loss=" in tail

    def gist(text):
        return re.sub(r"\(.*?\)|[\d.]+ s\b", "", " ".join(text.split()))

    assert gist(status).startswith(gist(printed.removesuffix("[...]\n")))
    assert "it is in load_batch at train.py:" in Path("both.html").read_text()
