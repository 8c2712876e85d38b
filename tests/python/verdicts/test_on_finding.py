import http.server
import json
import shlex
import sys
import threading

import pytest

from harness import PATIENT, PROGRAM, ROOT, is_running, wait_for


def test_the_example_posts_a_finding_whose_text_stays_text(job):
    posts = []

    class Webhook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        command = shlex.join([sys.executable, str(ROOT / "examples" / "post_to_chat.py")])
        hook = {"CHAT_WEBHOOK": f"http://127.0.0.1:{server.server_port}/", "no_proxy": "*"}
        job.start_chief("--on-finding", command, env=hook)
        job.connect().close("$(touch ran) ``` <!channel>")
        [post] = wait_for(lambda: posts)
    assert post["text"].startswith("gatherd found: raised\n```\n")
    assert "$(touch ran) ''' &lt;!channel&gt;" in post["text"]
    assert not (job.scratch / "ran").exists()


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("./absent", "failed with code 127: "),
        ("echo no token >&2; exit 3", "failed with code 3: no token"),
    ],
)
def test_a_command_that_fails_or_is_missing_costs_a_warning(job, command, warning):
    job.start_chief(env={"GATHERD_ON_FINDING": command})
    job.connect().close("no good")
    wait_for(lambda: f"the on_finding command {warning}" in job.chief_log())
    job.connect().close()
    assert job.status()["healthy"]


def test_a_command_that_hangs_holds_up_no_round_and_ends_with_the_chief(job):
    chief = job.start_chief("--on-finding", "sleep 600 & echo $! > pid; wait")
    with job.connect() as w:
        w.log({"loss": float("nan")}, step=0, commit=True)
        pid_file = job.scratch / "pid"
        pid = int(wait_for(lambda: pid_file.exists() and pid_file.read_text()))
        w.barrier()
    chief.terminate()
    chief.succeed()
    assert "the on_finding command was killed after" in job.chief_log()
    wait_for(lambda: not is_running(pid))


def test_a_storm_of_findings_runs_it_ten_times(job):
    chief = job.start_chief("--on-finding", "cat >> told")
    for number in range(14):
        job.connect().close(f"error {number}")
    told = job.scratch / "told"
    wait_for(lambda: told.exists() and told.read_text().count("\n") == 10)
    chief.terminate()
    chief.succeed()
    findings = [json.loads(line) for line in told.read_text().splitlines()]
    assert [(one["attempt"], one["kind"], one["dir"]) for one in findings] == [
        (number, "raised", str(job.dir)) for number in range(10)
    ]
    assert job.chief_log().count("on_finding has run too often") == 1


@pytest.mark.parametrize(
    "ending",
    [
        "1 / 0",
        "os._exit(3)",
        "gone = lambda: not os.path.exists('run/chief.json')\nwhile not gone(): pass\n1 / 0",
    ],
    ids=["the chief tells", "the launcher tells", "the rank tells"],
)
def test_a_failure_after_close_runs_it_once(job, ending):
    script = f"import gatherd, os\ngatherd.connect(dir='run').close()\n{ending}"
    launcher = () if "gone" in ending else (PROGRAM, "run", "-n", 1, "--dir", job.dir, "--")
    command = (*launcher, sys.executable, "-c", script)
    job.spawn(*command, env={"GATHERD_ON_FINDING": "cat >> told"}).wait(PATIENT)
    told = job.scratch / "told"
    [finding] = map(json.loads, wait_for(lambda: told.exists() and told.read_text()).splitlines())
    assert (finding["kind"], finding["ranks"], finding["dir"]) == ("raised", [0], str(job.dir))


def test_a_finding_that_is_withdrawn_is_sent_again(job):
    job.start_chief("--on-finding", "cat >> told", "--stall-after", 1)
    told = job.scratch / "told"

    def body(w):
        w.barrier()
        if w.rank == 1:
            wait_for(lambda: told.exists() and told.read_text())
        w.barrier()

    job.run_threads(2, body)
    wait_for(lambda: told.read_text().count("\n") == 2)
    found, withdrawn = map(json.loads, told.read_text().splitlines())
    assert (found["kind"], found["ranks"]) == ("stuck", [1]) and "withdrawn" not in found
    assert withdrawn | {"text": ""} == found | {"withdrawn": True, "text": ""}
