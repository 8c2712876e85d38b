"""Runs the snippets of the README and the docs, and checks what they refer to."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gatherd
import snippet_prelude
from gatherd._worker import open_workers
from harness import BUILT, PROGRAM, ROOT, cli
from hosts import Host

PAGES = [ROOT / "README.md", ROOT / "proto" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES += [ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
# Their own files run these, since each needs the job before it.
TESTED_APART = {("tutorial", "python"), ("tutorial", "sh"), ("recipes", "sh")}


def snippets(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        if (page.stem, language) not in TESTED_APART
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        )
    ]


def sources(*folders):
    files = [
        path
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cpp", ".h", ".py")
    ]
    return "".join(path.read_text() for path in files)


@pytest.fixture
def earlier_run():
    with gatherd.connect(dir="runs/exp1") as w:
        w.log({"loss": 1}, step=0)


@pytest.mark.parametrize("code", snippets("python"))
def test_python(earlier_run, code):
    if "torch.cuda" in code and not torch.cuda.is_available():
        pytest.skip("it needs a GPU")
    try:
        exec(code, {"torch": torch} | snippet_prelude.for_snippet(code))
    finally:
        for worker in open_workers():
            worker.close()
    assert cli("status", "runs/exp1").returncode == 0


@pytest.mark.parametrize("code", snippets("sh"))
def test_shell(job, earlier_run, request, code):
    if re.match(r"scripts/|bench/", code):
        scripts = re.findall(r"^\w+/[\w-]+", code, re.MULTILINE)
        assert all(os.access(ROOT / script, os.X_OK) for script in scripts)
        pytest.skip("it builds gatherd, as scripts/test has already done")
    readme_script = snippets("python")[0].values[0]
    Path("train.py").write_text(Path(snippet_prelude.__file__).read_text() + readme_script)
    Path("trainer").write_text(f"#!/bin/sh\necho '{snippets('json')[0].values[0]}'")
    Path("trainer").chmod(0o755)
    variables = {
        "PATH": f"{PROGRAM.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "GATHERD_TOKEN": "t" * 32,
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
    }
    hosts = request.getfixturevalue("hosts") if "--nnodes 2" in code else [Host(job, 0)]
    if len(hosts) == 2:
        code = code.replace("$(gatherd token)", "$GATHERD_TOKEN")
    shells = [
        host.spawn(
            "bash",
            "-ec",
            code.replace("--node-rank 0", f"--node-rank {number}") + "wait",
            env=variables,
        )
        for number, host in enumerate(hosts)
    ]
    for shell in shells:
        shell.succeed()
    only_reads = "train" not in code
    assert (len(list(gatherd.read("runs/exp1"))) == 1) == only_reads


@pytest.mark.parametrize("code", snippets("json"))
def test_json_is_a_row_or_a_line_for_a_worker(job, code):
    given = json.loads(code)
    if "time" in given:
        job.write_rows([given])
    else:
        assert cli("worker", "--dir", job.dir, input=code).stderr == ""
    [row] = map(json.loads, cli("export", "--format", "jsonl", job.dir).stdout.splitlines())
    assert row["metrics"].keys() == given["metrics"].keys()


@pytest.mark.parametrize("code", snippets("(?:cpp|cmake)"))
def test_cpp_and_cmake_are_from_files_that_are_built(code):
    def squeezed(text):
        return re.sub(r"//.*|\s", "", text)

    built = (
        sources("src/chief", "tests/cpp")
        + (ROOT / "tests/outside_project/CMakeLists.txt").read_text()
    )
    assert squeezed(code) in squeezed(built)


def test_the_cpp_snippet_runs():
    subprocess.run([BUILT / "manual_snippet"], check=True)
    assert [row["metrics"] for row in gatherd.read("runs/exp1") if row["source"] == "log"] == [
        {"loss": 0.5, "grad": 2}
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ]


def test_the_messages_that_troubleshooting_quotes_exist():
    joined_literals = re.sub(r'"\s+"', "", sources("proto", "src", "client", "daemon"))
    cells = re.findall(
        r"^\| (`.*?) \|", (ROOT / "docs" / "troubleshooting.md").read_text(), re.MULTILINE
    )
    messages = [
        part.strip() for text in re.findall(r"`(.*?)`", "".join(cells)) for part in text.split("…")
    ]
    assert len(messages) > 50 and [text for text in messages if text not in joined_literals] == []
