"""A loopback stand-in for the OpenAI and Anthropic APIs. It runs in threads, to suit any test.

    with ModelServer({"kind": "silence"}) as server:
        ...  # base_url is server.openai_url or server.anthropic_url
    assert server.requests[0].data["wake"]

Answers are given in order, and the last one repeats. Each is the model's text, an object to give
as JSON text, one of the classes below, or a function from a `Request` to any of those.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import field, frozen

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@frozen
class Request:
    path: str
    headers: dict  # With lower-case names.
    body: dict

    @property
    def data(self):
        """The JSON object of the first user message: it has "request" or "wake"."""
        content = next(m["content"] for m in self.body["messages"] if m["role"] == "user")
        return json.loads(content if isinstance(content, str) else content[0]["text"])

    @property
    def is_attention(self):
        return "request" in self.data


@frozen
class Raw:
    """An exact HTTP response."""

    status: int
    body: object
    headers: dict = field(factory=dict)


@frozen
class ToolCall:
    arguments: dict


@frozen
class CutOff:
    """Text that ended at the token cap."""

    text: str


@frozen
class Hang:
    """No response until the server stops."""


def refusal(status, message, headers=None, **error):
    return Raw(status, {"type": "error", "error": {"message": message, **error}}, headers or {})


class ModelServer:
    def __init__(self, *answers):
        self.requests = []
        self.connections = 0
        self.asked = threading.Event()
        self._answers = list(answers)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._http.request_queue_size = 256
        self._http.model = self

    def __enter__(self):
        self._http.server_bind()
        self._http.server_activate()
        self.anthropic_url = f"http://127.0.0.1:{self._http.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._http.shutdown()
        self._http.server_close()

    def respond(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        self.asked.set()
        if callable(answer):
            answer = answer(request)
        if isinstance(answer, Hang):
            self._stopped.wait()
            return refusal(503, "stopped")
        if isinstance(answer, Raw):
            return answer
        if isinstance(answer, dict):
            answer = json.dumps(answer)
        if request.path == "/v1/chat/completions":
            return Raw(200, _completion(answer))
        if request.path == "/v1/messages":
            return Raw(200, _message(answer))
        return refusal(404, f"no route {request.path}")


def _completion(answer):
    message, reason = {"role": "assistant", "content": answer}, "stop"
    if isinstance(answer, CutOff):
        message["content"], reason = answer.text, "length"
    elif isinstance(answer, ToolCall):
        function = {"name": "answer", "arguments": json.dumps(answer.arguments)}
        call = {"id": "call_1", "type": "function", "function": function}
        message, reason = message | {"content": None, "tool_calls": [call]}, "tool_calls"
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
    }


def _message(answer):
    block, reason = {"type": "text", "text": answer}, "end_turn"
    if isinstance(answer, CutOff):
        block["text"], reason = answer.text, "max_tokens"
    elif isinstance(answer, ToolCall):
        block = {"type": "tool_use", "id": "toolu_1", "name": "answer", "input": answer.arguments}
        reason = "tool_use"
    usage = {"input_tokens": INPUT_TOKENS - 60, "cache_read_input_tokens": 60}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "content": [block],
        "stop_reason": reason,
        "usage": usage | {"output_tokens": OUTPUT_TOKENS},
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.model.connections += 1
        with suppress(ConnectionError):  # A cancelled client hangs up.
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.model.respond(Request(self.path, headers, body))
        payload = response.body
        payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.send_response(response.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(payload)}
        for name, value in (usual | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass
