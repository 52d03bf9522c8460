"""An OpenAI-compatible server on loopback, whose answers a test chooses."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """`answer` takes a request, and returns a message or a status."""

    models, request_queue_size = ("small",), 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.keys, self.answer = [], set(), answer
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.setting = f"eval.endpoint={self.url}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"object": "list", "data": [{"id": name, "object": "model"} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.add(key := self.headers["Authorization"])
        if isinstance(message := self.server.answer(request), int):
            return self.send(message, {"error": {"message": f"No, {key}"}})
        choices = (
            [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}] if message else []
        )
        self.send(200, {"choices": choices, "usage": {"prompt_tokens": 10, "completion_tokens": 3}})

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        with suppress(ConnectionError):  # The client may have stopped waiting.
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer):
    with Server(answer) as started:
        threading.Thread(target=started.serve_forever, args=[0.01], daemon=True).start()
        yield started
        started.shutdown()
