"""A loopback stand-in for the OpenAI and Anthropic APIs. It runs in threads, to suit any test.

    with ModelServer({"kind": "silence"}) as server:
        ...  # base_url is server.openai_url or server.anthropic_url
    assert server.requests[0].data["wake"]

Answers are given in order, and the last one repeats. Each is the model's text, an object to give
as JSON text, one of the classes below, or a function from a `Request` to any of those.

The forms of the providers' errors and oddities come from their documentation, SDKs and issue
trackers. None of the hosted services was called.
"""

import json
import re
import socket
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, dropwhile

from attrs import field, frozen

from tests.support.transcripts import read_transcript

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@frozen
class Request:
    path: str
    headers: dict  # With lower-case names.
    body: dict

    @property
    def data(self):
        """The transcript in the first user message, read back: it has "request" or "wake"."""
        return read_transcript(self.opening)

    @property
    def opening(self):
        return next(_text(m["content"]) for m in self.body["messages"] if m["role"] == "user")

    @property
    def tokens(self):
        """The prompt's length for a tokenizer that is not the product's estimate."""
        contents = [self.body.get("system", ""), *(m["content"] for m in self.body["messages"])]
        contents += map(json.dumps, self.body.get("tools", ()))
        return sum(len(re.findall(r"[A-Za-z]{1,5}|\S", _text(each))) for each in contents)

    @property
    def has_schema(self):
        return "response_format" in self.body or "format" in self.body.get("output_config", {})

    @property
    def tools(self):
        """The names of the native tools on offer."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def told(self):
        """The text of all that the model was sent after its first answer."""
        later = dropwhile(lambda m: m["role"] != "assistant", self.body["messages"])
        return "\n".join(_text(m["content"]) for m in later if m["role"] != "assistant")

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


class Calls(list):
    """Parallel native calls, each a name and its arguments, after signed reasoning."""


@frozen
class CutOff:
    """Text that ended at the token cap."""

    text: str


@frozen
class Reasoned:
    """Reasoning with no answer after it, as where a server applies the schema to the reasoning."""

    text: str


@frozen
class OffSchema:
    """An answer that the server could not keep to the schema: Anthropic's way, or Groq's."""

    text: str


@frozen
class Streamed:
    """Server-sent events, although none were asked for. `events` stops them after so many."""

    answer: object
    events: int | None = None


@frozen
class Hang:
    """No response until the server stops."""


@frozen
class Reset:
    """The connection is reset, with no response."""


def refusal(status, message, headers=None, **error):
    return Raw(status, {"type": "error", "error": {"message": message, **error}}, headers or {})


def through_openrouter(upstream):
    metadata = {"raw": json.dumps(upstream.body), "provider_name": "Upstream"}
    error = {"message": "Provider returned error", "code": upstream.status, "metadata": metadata}
    return Raw(upstream.status, {"error": error})


AZURE_FILTER = refusal(400, "The response was filtered.", code="content_filter", param="prompt")
GEMINI_BAD_KEY = Raw(
    400,
    [{"error": {"code": 400, "message": "API key not valid.", "status": "INVALID_ARGUMENT"}}],
)
NO_WORKSPACE = refusal(400, "The anthropic-workspace-id header is required for this key.")
# How servers refuse native tools, or tools together with a schema.
NO_TOOLS = {
    "ollama": refusal(400, "registry.ollama.ai/library/gemma:latest does not support tools"),
    "vllm": refusal(400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
    "llama.cpp": refusal(500, "tools param requires --jinja flag"),
    "openrouter": refusal(404, "No endpoints found that support tool use."),
    "groq": refusal(400, "json mode cannot be combined with tool/function calling"),
    "gemini": refusal(
        400, "Function calling with a response mime type: 'application/json' is unsupported"
    ),
    "proxy": refusal(400, "Bad request"),
}
# How each server refuses a prompt of `used` tokens, with a context of `size`.
TOO_LONG = {
    "llama.cpp": lambda used, size: refusal(
        400,
        "the request exceeds the available context size, try increasing it",
        type="exceed_context_size_error",
        n_prompt_tokens=used,
        n_ctx=size,
    ),
    "openai": lambda used, size: refusal(
        400,
        f"This model's maximum context length is {size} tokens. However, your messages resulted"
        f" in {used} tokens.",
        code="context_length_exceeded",
    ),
    "anthropic": lambda used, size: refusal(
        400, f"prompt is too long: {used} tokens > {size} maximum"
    ),
    "gemini": lambda used, size: refusal(
        400,
        f"The input token count ({used}) exceeds the maximum number of tokens allowed ({size}).",
    ),
    "openrouter": lambda used, size: through_openrouter(TOO_LONG["anthropic"](used, size)),
    "bedrock": lambda used, size: refusal(400, "Input is too long for requested model."),
    "proxy": lambda used, size: Raw(413, b"<html>Request Entity Too Large</html>"),
}
# How many tokens Ollama keeps of a longer prompt, with no error. It depends on the version.
SILENT_CUTS = {"ollama": lambda size: size, "ollama, halving": lambda size: size // 2 + 2}


class ModelServer:
    """With `context_tokens` it counts tokens, and treats a longer prompt `like` that server.

    With `models` it lists those names, and knows no other. With `capacity` it refuses a request
    while it has that many in hand. Like Ollama, it reads `max_tokens` and no newer name for it.
    """

    def __init__(self, *answers, context_tokens=None, like="llama.cpp", models=(), capacity=None):
        self.requests = []
        self.faults = []  # What was wrong with each request that broke its API's rules.
        self.connections = 0
        self.in_hand = 0
        self.asked = threading.Event()
        self.models = models
        self._answers = list(answers)
        self._context_tokens, self._like, self._capacity = context_tokens, like, capacity
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._http.request_queue_size = 512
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
            if refused := self._refusal_of(request):
                return refused
            answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
            self.in_hand += 1
        self.asked.set()
        try:
            return self._response(request, answer(request) if callable(answer) else answer)
        finally:
            with self._lock:
                self.in_hand -= 1

    def _refusal_of(self, request):
        if self.models and (name := request.body["model"]) not in self.models:
            return refusal(404, f"The model `{name}` does not exist.", code="model_not_found")
        if fault := next(_faults(request), None):
            self.faults.append(fault)
            return refusal(400, fault, type="invalid_request_error")
        if self.in_hand == self._capacity:
            return refusal(429, "Too many concurrent requests.")
        size = self._context_tokens
        if size and request.tokens > size and self._like in TOO_LONG:
            return TOO_LONG[self._like](request.tokens, size)
        return None

    def _response(self, request, answer):
        if isinstance(answer, Hang):
            self._stopped.wait()
            return refusal(503, "stopped")
        if isinstance(answer, Raw | Reset):
            return answer
        if request.path not in _APIS:
            return refusal(404, f"no route {request.path}")
        write, stream = _APIS[request.path]
        said = answer.answer if isinstance(answer, Streamed) else answer
        said = json.dumps(said) if isinstance(said, dict) else said
        read, written = INPUT_TOKENS, OUTPUT_TOKENS
        if size := self._context_tokens:
            read = request.tokens if request.tokens <= size else SILENT_CUTS[self._like](size)
        if isinstance(said, str) and (cap := request.body.get("max_tokens", written)) < written:
            said, written = CutOff(said[:cap]), cap
        response = write(said, read, written)
        if isinstance(answer, Streamed):
            events = "".join(list(stream(response.body))[: answer.events])
            return Raw(200, events.encode(), {"Content-Type": "text/event-stream"})
        return response


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(p.get("text") or _text(p.get("content")) for p in content or ())


_SIGNED = {"type": "thinking", "thinking": "I should look.", "signature": "c2lnbmVk"}
_SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}
_call_numbers = count()


def _faults(request):
    """The rules for tools and schemas, as the providers' references give them."""
    body, names = request.body, request.tools
    if len(set(names)) < len(names) or not all(re.fullmatch(r"(?a)[\w-]{1,64}", n) for n in names):
        yield "tools: names must be unique, and match '^[a-zA-Z0-9_-]{1,64}$'"
    if not names and ("tools" in body or "tool_choice" in body):
        yield "tool_choice is only allowed when tools are specified, and tools cannot be empty"
    for tool in body.get("tools", ()):
        if (tool.get("input_schema") or tool["function"]["parameters"]).get("type") != "object":
            yield "tools: a schema must be of type 'object'"
    schema = body.get("response_format", {}).get("json_schema") or {}
    schema = json.dumps(schema or body.get("output_config", {}).get("format"))
    if schema.count('"type": "object"') != schema.count('"additionalProperties": false'):
        yield "Invalid schema: 'additionalProperties' is required to be supplied and to be false"
    if request.path == "/v1/messages" and schema.count('"anyOf"') > 16:
        yield "Schemas contains too many parameters with union types (limit: 16)"
    waiting = []
    for message in [*body["messages"], {"role": "end", "content": ""}]:
        blocks = message["content"] if isinstance(message["content"], list) else []
        answered = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        answered += [message["tool_call_id"]] if message["role"] == "tool" else []
        if not set(answered) <= set(waiting):
            yield "a tool result must answer a call in the message before it"
        waiting = [id for id in waiting if id not in answered]
        if message["role"] != "tool":
            if waiting:
                yield f"tool calls were found without results immediately after: {waiting}"
            calls = message.get("tool_calls") or [b for b in blocks if b["type"] == "tool_use"]
            waiting = [call["id"] for call in calls]
            if calls and not names:
                yield "requests with tool calls must define tools"
            if calls and _SIGNED not in blocks[:1] and calls[0].get("extra_content") != _SIGNATURE:
                yield "the reasoning before a tool call must come back unchanged"


def _completion(answer, read, written):
    message, reason = {"role": "assistant", "content": answer}, "stop"
    if isinstance(answer, CutOff):
        message["content"], reason = answer.text, "length"
    elif isinstance(answer, Reasoned):
        message |= {"content": "", "reasoning_content": answer.text}
    elif isinstance(answer, OffSchema):
        said = "Generated JSON does not match the expected schema. Please adjust your prompt."
        return refusal(400, said, code="json_validate_failed", failed_generation=answer.text)
    elif isinstance(answer, ToolCall):
        function = {"name": "answer", "arguments": json.dumps(answer.arguments)}
        call = {"id": "call_1", "type": "function", "function": function}
        message, reason = message | {"content": None, "tool_calls": [call]}, "tool_calls"
    elif isinstance(answer, Calls):
        calls = [
            {
                "id": f"call_{next(_call_numbers)}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": given if given == "{" else json.dumps(given),
                },
                "extra_content": _SIGNATURE,
            }
            for name, given in answer
        ]
        message, reason = message | {"content": None, "tool_calls": calls}, "tool_calls"
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    usage = {"prompt_tokens": read, "completion_tokens": written}
    return Raw(200, {"id": "c1", "object": "chat.completion", "choices": choices, "usage": usage})


def _completion_chunks(completion):
    [choice] = completion["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant"}]
    for key in ("reasoning_content", "content"):
        deltas += [{key: piece} for piece in _pieces(message.get(key))]
    for index, call in enumerate(message.get("tool_calls", ())):
        parts = [call | {"function": call["function"] | {"arguments": ""}}]
        parts += [{"function": {"arguments": p}} for p in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | part]} for part in parts]
    chunks = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
    ]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}]
    chunks += [{"choices": [], "usage": completion["usage"]}]
    yield ": PROCESSING\n\n"
    yield from (f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    yield "data: [DONE]\n\n"


def _message(answer, read, written):
    block, reason = {"type": "text", "text": answer}, "end_turn"
    if isinstance(answer, CutOff):
        block["text"], reason = answer.text, "max_tokens"
    elif isinstance(answer, Reasoned):
        block = {"type": "thinking", "thinking": answer.text, "signature": ""}
    elif isinstance(answer, OffSchema):
        block["text"], reason = answer.text, "schema_enforcement_failed"
    elif isinstance(answer, ToolCall):
        block = {"type": "tool_use", "id": "toolu_1", "name": "answer", "input": answer.arguments}
        reason = "tool_use"
    usage = {"input_tokens": read - 60, "cache_read_input_tokens": 60, "output_tokens": written}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": [block]}
    if isinstance(answer, Calls):
        uses = [
            {"type": "tool_use", "id": f"toolu_{next(_call_numbers)}", "name": name, "input": given}
            for name, given in answer
        ]
        message["content"], reason = [_SIGNED, *uses], "tool_use"
    return Raw(200, message | {"stop_reason": reason, "usage": usage})


def _block_events(index, block):
    if block["type"] == "tool_use":
        kind, key, text = "input_json_delta", "partial_json", json.dumps(block["input"])
        empty = block | {"input": {}}
    else:
        kind, key, text = f"{block['type']}_delta", block["type"], block[block["type"]]
        empty = block | {key: ""} | ({"signature": ""} if "signature" in block else {})
    deltas = [{"type": kind, key: piece} for piece in _pieces(text)]
    if signature := block.get("signature"):
        deltas.append({"type": "signature_delta", "signature": signature})
    yield "content_block_start", {"index": index, "content_block": empty}
    yield "ping", {}
    yield from (("content_block_delta", {"index": index, "delta": delta}) for delta in deltas)
    yield "content_block_stop", {"index": index}


def _message_events(message):
    usage = message["usage"]
    opening = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    ending = {"stop_reason": message["stop_reason"]}
    for name, event in [
        ("message_start", {"message": opening}),
        *(event for pair in enumerate(message["content"]) for event in _block_events(*pair)),
        ("message_delta", {"delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}),
        ("message_stop", {}),
    ]:
        yield f"event: {name}\ndata: {json.dumps({'type': name} | event)}\n\n"


def _pieces(text):
    return re.findall("(?s).{1,7}", text or "")


_APIS = {
    "/v1/chat/completions": (_completion, _completion_chunks),
    "/v1/messages": (_message, _message_events),
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.model.connections += 1
        with suppress(ConnectionError):  # A cancelled client hangs up.
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(sent := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        body = json.loads(sent)
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.model.respond(Request(self.path, headers, body))
        if isinstance(response, Reset):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
            self.close_connection = True
        else:
            self._send(response)

    def do_GET(self):
        models = [{"id": name} for name in self.server.model.models]
        is_listing = models and self.path == "/v1/models"
        self._send(Raw(200, {"data": models}) if is_listing else refusal(404, "no such route"))

    def _send(self, response):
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
