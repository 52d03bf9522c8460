"""An OpenAI-compatible server on loopback, whose answers a test chooses."""

import gzip
import itertools
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Ended:
    message: dict
    finish_reason: str
    reasoning_tokens: int = 0


def refusal(message, param=None):
    return lambda handler: handler.send(400, {"error": {"message": message, "param": param}})


def redirect(location):
    return lambda handler: handler.stream(307, [], Location=location, **{"Content-Length": "0"})


def drips(handler):
    """A byte at a time, for much longer than any test's time limit."""
    handler.stream(200, (b" " for _ in range(400) if not handler.server.stopping.wait(0.05)))


def floods(handler):
    handler.stream(200, itertools.repeat(b" " * (1 << 20), 64))


def floods_compressed(handler):
    handler.stream(200, [gzip.compress(b" " * (64 << 20), 1)], **{"Content-Encoding": "gzip"})


class Server(ThreadingHTTPServer):
    """`answer` takes a request, and returns a message, an `Ended`, a status, or a function of the handler."""

    models, request_queue_size = ("small",), 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.keys, self.answer = [], set(), answer
        self.headers, self.stopping = [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.setting = f"eval.endpoint={self.url}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"object": "list", "data": [{"id": name, "object": "model"} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.add(key := self.headers["Authorization"])
        self.server.headers.append(dict(self.headers))
        answer = self.server.answer(request)
        if callable(answer):
            return answer(self)
        if isinstance(answer, int):
            return self.send(answer, {"error": {"message": f"No, {key}"}})
        ended = answer if isinstance(answer, Ended) else Ended(answer, "stop")
        message = {"role": "assistant", **(ended.message or {})}
        choices = [{"index": 0, "finish_reason": ended.finish_reason, "message": message}] if ended.message else []
        usage = {"prompt_tokens": 10, "completion_tokens": 3 + ended.reasoning_tokens}
        usage["completion_tokens_details"] = {"reasoning_tokens": ended.reasoning_tokens}
        self.send(200, {"choices": choices, "usage": usage})

    def send(self, status, body):
        self.stream(status, [json.dumps(body).encode()])

    def stream(self, status, chunks, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # The client may have stopped waiting.
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer):
    with Server(answer) as started:
        threading.Thread(target=started.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield started
        finally:
            started.stopping.set()
            started.shutdown()
