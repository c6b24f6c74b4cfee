"""A loopback stand-in for the two providers, speaking the streams that the real programs read."""

import json
import threading
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import define, field, frozen

from tests.support.transcripts import NOTICE, read_transcript

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 7


@frozen
class Prose:
    text: str


@frozen
class Refusal:
    status: int
    message: str


@frozen
class Held:
    """An answer that waits until the test releases it."""

    answer: dict
    release: threading.Event = field(factory=threading.Event)


class Hang:
    """Take the request and never answer."""


@frozen
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """All that was sent, for looking for what must not be there."""
        return json.dumps([self.headers, self.body], ensure_ascii=False)

    @property
    def prompts(self):
        """Our messages in the conversation, decoded, oldest first."""
        return [(json.loads if t.startswith("{") else read_transcript)(t) for t in self.messages]

    @property
    def messages(self):
        texts = []
        for item in self.body.get("messages") or self.body["input"]:
            if item.get("role") == "user":
                content = item["content"]
                texts += [content] if isinstance(content, str) else [c.get("text") for c in content]
        return [text for text in texts if text and text.startswith((NOTICE, "{"))]

    @property
    def tools(self):
        extra = [i for i in self.body.get("input", ()) if i.get("type") == "additional_tools"]
        offered = [tool for holder in (self.body, *extra) for tool in holder.get("tools", ())]
        return [tool.get("name", tool.get("type")) for tool in offered]


@define
class Provider:
    """Answers each request with the next of `script`, then with silence. A dict is an answer."""

    url: str = ""
    script: deque = field(factory=deque)
    requests: list = field(factory=list)
    closing: threading.Event = field(factory=threading.Event)

    def will(self, *answers):
        self.script.extend(answers)


def messages_stream(number, request, answer):
    if isinstance(answer, Prose):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": answer.text}
    else:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": "StructuredOutput"}
        block, stop = block | {"input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer)}
    usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    message |= {"model": request.body["model"], "usage": usage | {"output_tokens": 1}}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"output_tokens": OUTPUT_TOKENS},
        },
        {"type": "message_stop"},
    ]


def responses_stream(number, request, answer):
    text = answer.text if isinstance(answer, Prose) else json.dumps(answer)
    item = {"type": "message", "role": "assistant", "id": f"msg_{number}"}
    item |= {"content": [{"type": "output_text", "text": text}]}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}},
    ]


STREAMS = {"/v1/messages": messages_stream, "/v1/responses": responses_stream}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, path = self.server.provider, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers["content-length"]))
        if path not in STREAMS:
            return self.send_error(404)
        request = Request(path, {k.lower(): v for k, v in self.headers.items()}, json.loads(body))
        answer = provider.script.popleft() if provider.script else {"kind": "silence"}
        provider.requests.append(request)
        if answer is Hang:
            return provider.closing.wait()
        if isinstance(answer, Held):
            answer.release.wait()
            answer = answer.answer
        if isinstance(answer, Refusal):
            error = {"type": "error", "error": {"type": "api_error", "message": answer.message}}
            return self.reply(answer.status, "application/json", json.dumps(error))
        events = STREAMS[path](len(provider.requests), request, answer)
        stream = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        return self.reply(200, "text/event-stream", stream)

    def reply(self, status, content_type, text):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def open_provider(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.provider = provider = Provider(url)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.closing.set()
            server.shutdown()
