"""Trackers on loopback: MLflow's own server, and a stand-in for that of Weights & Biases."""

import contextlib
import gzip
import http.client
import json
import os
import re
import signal
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import Process, wait_for

NO_TELEMETRY = {
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
}


@dataclass
class TrackedRun:
    """What a tracker shows of a run. A curve is a sorted list of (step, value, seconds)."""

    place: str
    name: str
    outcome: str | None
    replaces: str | None
    findings: str
    config: dict
    curves: dict

    def points(self, key):
        return [(step, value) for step, value, _ in self.curves.get(key, [])]


class Server(ThreadingHTTPServer):
    """Keeps every request. It answers 503 to those whose path has `failing` in it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failing = None
        self.received = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.received.append(self.path.encode() + body)
        if self.server.failing is not None and self.server.failing in self.path:
            status, answer = 503, b"down for maintenance"
        else:
            status, answer = self.server.answer(self, body)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def mlflow_server(scratch):
    """Yields its port."""
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", "--port=0"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{scratch}/mlflow.db"]
    variables = NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = Process(command, scratch / "server", variables, cwd=scratch, start_new_session=True)

    def announcement():
        assert server.poll() is None, server.output
        return re.search(r"(?:running on|Listening at:) http://127.0.0.1:(\d+)", server.output)

    try:
        yield int(wait_for(announcement, "MLflow's server")[1])
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


class Mlflow(Server):
    """Passes requests on to the real server, in which it makes an experiment of its own."""

    name = "mlflow"

    def __init__(self, port):
        super().__init__()
        self.port = port
        self.experiment = self.ask("experiments/create", name=os.urandom(8).hex())["experiment_id"]
        self.variables = {"MLFLOW_TRACKING_URI": self.url, "MLFLOW_EXPERIMENT_ID": self.experiment}

    def request(self, method, path, body=None, kind="application/json"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Content-Type": kind})
            response = connection.getresponse()
            return response.status, response.read()

    def answer(self, request, body):
        kind = request.headers.get("Content-Type", "application/json")
        return self.request(request.command, request.path, body, kind)

    def ask(self, path, method="POST", **fields):
        status, answer = self.request(method, f"/api/2.0/mlflow/{path}", json.dumps(fields))
        assert status == 200, answer
        return json.loads(answer)

    def raw_runs(self):
        return self.ask("runs/search", experiment_ids=[self.experiment]).get("runs", [])

    def runs(self):
        return [self.tracked(run["info"], run["data"]) for run in self.raw_runs()]

    def tracked(self, info, data):
        tags, params, metrics = (
            {one["key"]: one["value"] for one in data.get(part, [])}
            for part in ("tags", "params", "metrics")
        )
        curves = {}
        for key in metrics:
            query = {"run_id": info["run_id"], "metric_key": key, "max_results": 25_000}
            history = self.ask("metrics/get-history", "GET", **query)["metrics"]
            curves[key] = sorted(
                (one["step"], float(one["value"]), one["timestamp"] / 1000) for one in history
            )
        return TrackedRun(
            info["run_id"],
            info["run_name"],
            tags.get("gatherd.outcome"),
            tags.get("gatherd.replaces"),
            tags.get("gatherd.findings", ""),
            params,
            curves,
        )


@dataclass
class Bucket:
    """A run, as Weights & Biases' server calls it."""

    fields: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)

    def lines(self, name):
        return [line for _, line in sorted(self.files.get(name, {}).items())]

    @property
    def summary(self):
        return json.loads([self.fields.get("summaryMetrics") or "{}", *self.lines(SUMMARY)][-1])


HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


class Wandb(Server):
    """Answers what the client asks in order to make a run, to resume one, and to fill it."""

    name = "wandb"

    def __init__(self):
        super().__init__()
        self.buckets = {}
        self.variables = {
            "WANDB_MODE": "online",
            # The client would wait 15 s before it sends a row.
            "WANDB__FILE_STREAM_TRANSMIT_INTERVAL": "1",
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0123456789abcdefghij" * 2,
        }

    def answer(self, request, body):
        if request.path == "/graphql":
            asked = json.loads(body)
            data = self.graphql(asked["query"], asked.get("variables") or {})
            return 200, json.dumps({"data": data}).encode()
        if request.path.endswith("/file_stream"):
            files = self.buckets[request.path.split("/")[-2]].files
            for name, chunk in (json.loads(body).get("files") or {}).items():
                files.setdefault(name, {}).update(enumerate(chunk["content"], chunk["offset"]))
        return 200, b"{}"

    def graphql(self, query, variables):
        project = {"id": "1", "name": "project", "entity": {"id": "1", "name": "team"}}
        if "upsertBucket(" in query:
            name = variables.get("name") or variables["id"]
            bucket = self.buckets.setdefault(name, Bucket())
            bucket.fields |= {key: value for key, value in variables.items() if value is not None}
            shown = {"id": name, "name": name, "displayName": bucket.fields.get("displayName")}
            shown |= {"project": project, "historyLineCount": len(bucket.lines(HISTORY))}
            return {"upsertBucket": {"bucket": shown, "inserted": True}}
        if "historyTail" in query:
            return {"model": project | {"bucket": self.resumed(variables["name"])}}
        if "createRunFiles(" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/file"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        return {
            "viewer": {"id": "1", "entity": "team", "flags": "{}", "teams": {"edges": []}},
            "serverInfo": {"features": []},
        }

    def resumed(self, name):
        if (bucket := self.buckets.get(name)) is None:
            return None
        history = bucket.lines(HISTORY)
        return {
            "id": name,
            "name": name,
            "displayName": bucket.fields.get("displayName"),
            "config": bucket.fields.get("config", "{}"),
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(bucket.summary),
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "logLineCount": 0,
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "tags": [],
        }

    def runs(self):
        return [self.tracked(name, bucket) for name, bucket in list(self.buckets.items())]

    def tracked(self, name, bucket):
        rows = list(map(json.loads, bucket.lines(HISTORY)))
        assert [row["_step"] for row in rows] == list(range(len(rows)))
        curves = {}
        for row in sorted(rows, key=lambda row: row["global_step"]):
            for key in row.keys() - {"global_step", "_step", "_runtime", "_timestamp"}:
                curves.setdefault(key, []).append((row["global_step"], row[key], row["_timestamp"]))
        config = json.loads(bucket.fields.get("config", "{}"))
        return TrackedRun(
            f"team/project/{name}",
            bucket.fields.get("displayName"),
            bucket.summary.get("outcome"),
            bucket.summary.get("replaces"),
            "\n".join(bucket.summary.get("findings", [])),
            {key: one["value"] for key, one in config.items() if key != "_wandb"},
            curves,
        )
