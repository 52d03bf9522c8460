"""As much of W&B's service as its real client needs, on loopback. It keeps the runs, and every byte that it gets."""

import gzip
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.support.proxy import QuietHandler, json_reply, serve

KEY = "0123456789" * 4
HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


@dataclass
class StoredRun:
    fields: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)
    uploads: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def history(self):
        return [json.loads(line) for line in self.lines.get(HISTORY, [])]

    @property
    def summary(self):
        return json.loads(self.lines[SUMMARY][-1])

    @property
    def config(self):
        return {name: entry["value"] for name, entry in json.loads(self.fields["config"]).items()}


class WandbServer:
    def __init__(self):
        self.runs, self.artifact_files, self.bodies = {}, {}, []
        service = self

        class Handler(QuietHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
                service.bodies.append(unquote(self.path).encode() + b"\n" + body)
                self.answer(*json_reply(service._reply(unquote(self.path), body)))

            do_GET = do_POST = do_PUT = respond

        self._server = serve(Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"

    @property
    def traffic(self):
        return b"\n".join(self.bodies).decode(errors="replace")

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _reply(self, path, body):
        kind, *names = path.strip("/").split("/")
        if kind == "graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation) +(\w+)", request["query"])[1]
            return {"data": self._answer(operation, request.get("variables") or {})}
        if kind == "files":
            self._stream(self.runs[names[2]], json.loads(body))
        elif kind == "upload":
            self.runs[names[0]].uploads["/".join(names[1:])] = body
        elif kind == "artifact":
            self.artifact_files["/".join(names)] = body
        return {}

    def _stream(self, run, update):
        """Lines are written at an offset, so a client that does not know of earlier ones replaces them."""
        for name, chunk in update.get("files", {}).items():
            lines = run.lines.setdefault(name, [])
            lines[chunk["offset"] : chunk["offset"] + len(chunk["content"])] = chunk["content"]
        run.exit_code = update.get("exitcode", run.exit_code)

    def _answer(self, operation, given):
        viewer = {"id": "me", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}
        match operation:
            case "UpsertBucket":
                return self._upsert(given)
            case "RunResumeStatus":
                return {"model": self._project(given["project"], given["entity"]) | self._resumed(given["name"])}
            case "CreateRunFiles":
                files = [{"name": n, "uploadUrl": f"{self.url}/upload/{given['run']}/{n}"} for n in given["files"]]
                return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
            case "ArtifactType":
                return {"project": {"artifact": None}}
            case "CreateArtifact":
                artifact = {"id": given["input"]["digest"], "state": "PENDING", "artifactSequence": {}}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest":
                file = {"id": "manifest", "uploadUrl": f"{self.url}/manifest", "uploadHeaders": []}
                return {"createArtifactManifest": {"artifactManifest": {"id": "manifest", "file": file}}}
            case "CreateArtifactFiles":
                nodes = [
                    {"uploadUrl": f"{self.url}/artifact/{file['name']}", "artifact": {"id": file["artifactID"]}}
                    for file in given["input"]["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def _project(self, name, entity):
        return {"id": name, "name": name, "entity": {"id": entity or "me", "name": entity or "me"}}

    def _upsert(self, given):
        name = given.get("name") or given["id"]
        run = self.runs.setdefault(name, StoredRun())
        run.fields |= {key: value for key, value in given.items() if value is not None}
        project = self._project(run.fields["project"], run.fields.get("entity"))
        bucket = {"id": name, "name": name, "displayName": run.fields.get("displayName"), "project": project}
        return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(run.history)}}}

    def _resumed(self, name):
        if name not in self.runs:
            return {"bucket": None}
        run = self.runs[name]
        counts = {"historyLineCount": len(run.history), "eventsLineCount": 0, "logLineCount": 0}
        tails = {"historyTail": json.dumps(run.lines.get(HISTORY, [])[-1:]), "eventsTail": "[]"}
        stored = {"config": run.fields["config"], "summaryMetrics": json.dumps(run.summary), "wandbConfig": '{"t": 1}'}
        return {"bucket": {"id": name, "name": name, **counts, **tails, **stored}}


def isolate(monkeypatch, tmp_path):
    """No login and no settings of the person who runs the tests, in a working folder of the test's own."""
    for name in [name for name in os.environ if name.startswith("WANDB_") and name != "WANDB_ERROR_REPORTING"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    # The client's core is no Python program, so the guard would not stop its look-up of cloud metadata.
    monkeypatch.setenv("WANDB__STATS_COREWEAVE_METADATA_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.chdir(tmp_path)


def wandb_command(*arguments):
    done = subprocess.run([sys.executable, "-m", "wandb", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
