import json
import math
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest

from harness import ROOT, cli, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")

ALERTS = ROOT / "config" / "prometheus-alerts.yml"
# Each key, and its label.
NAMES = {name: name for name in ("train/loss", "train.loss", 'a"b\\c\nd} 1', "漢")} | {
    "\r\x1b[2J\x9b\u202e": r"\u000d\u001b[2J\u009b\u202e",
    r"\u000d\u001b[2J\u009b\u202e": r"\u005cu000d\u005cu001b[2J\u005cu009b\u005cu202e",
}


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=60
    ) as response:
        return response.read()


def start_exporting_chief(job):
    job.start_chief("--prometheus", "127.0.0.1:0", "--system-every", 1)
    return wait_for(lambda: re.search(r"http://(\S+)/metrics", job.chief_log()))


def test_a_real_prometheus_scrapes_names_values_and_states_and_fires_an_alert(job):
    url = start_exporting_chief(job)
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "gatherd", "static_configs": [{"targets": [url[1]]}]}],
    }
    (job.scratch / "prometheus.yml").write_text(json.dumps(config))
    server = job.spawn(
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    )
    address = wait_for(lambda: re.search(r'"Listening on".* address=(\S+)', server.output))[1]
    wait_for(lambda: "ready to receive" in server.output)

    def query(expression, label):
        answer = json.loads(
            fetch(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        )
        return {
            series["metric"].get(label): float(series["value"][1])
            for series in answer["data"]["result"]
        }

    with job.connect(0, 2) as a, job.connect(1, 2) as b:
        for w in (a, b):
            w.log(
                {name: index + w.rank for index, name in enumerate(NAMES)} | {"bad": object()},
                step=3,
                commit=True,
            )
            handle = w.reduce({"acc": math.nan}, step=0, phase="val", async_op=True)
        handle.wait()
        a.barrier(async_op=True)
        wait_for(lambda: query("gatherd_skipped_values_total", "") == {None: 2})
        wait_for(lambda: query("gatherd_rank_state == 1", "state") == {"waiting": 1, "running": 1})
        assert query('gatherd_metric{phase="train"}', "key") == {
            label: index + 0.5 for index, label in enumerate(NAMES.values())
        }
        assert query("gatherd_round_seconds_count", "") == {None: 1}
        alerts = {"GatherdMetricIsNaN": 1, "GatherdJobUnhealthy": 1}
        wait_for(lambda: query("ALERTS", "alertname") == alerts)
        assert query('gatherd_finding{kind="nonfinite"}', "rank") == {"0": 1, "1": 1}
        wait_for(lambda: set(query('gatherd_system{key="memory"}', "rank")) == {None, "0", "1"})
        check = subprocess.run(
            ["promtool", "check", "metrics"], input=fetch(url[0]), capture_output=True, check=False
        )
        assert check.returncode == 0, check.stderr


def test_the_example_rules_are_valid():
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)


def test_series_are_capped_and_stuck_scrapers_delay_no_ack(job):
    url = start_exporting_chief(job)
    with job.connect() as w:
        w.reduce({f"key{index}": 1 for index in range(12_000)}, step=0, phase="val")
        page = fetch(url[0]).decode()
        assert (
            page.count("\ngatherd_metric{") == 9999 and "gatherd_values_left_out_total 2001" in page
        )
        host, port = url[1].split(":")
        scrapers = [socket.create_connection((host, int(port))) for _ in range(8)]
        for scraper in scrapers:
            scraper.sendall(b"GET /metrics HTTP/1.1\r\n")
        for _ in range(100):
            w.barrier(timeout=5)
        for scraper in scrapers:
            scraper.close()


def test_a_port_that_is_taken_stops_the_chief_with_the_cause(job):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli(
            "chief", "--dir", job.dir, "--prometheus", f"127.0.0.1:{taken.getsockname()[1]}"
        )
    assert result.returncode == 1 and "the port is in use" in result.stderr
