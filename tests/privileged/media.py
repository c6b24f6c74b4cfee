"""A loopback media host that answers with exact bytes, true or not. It runs in threads."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio

import nunchi_actors as nunchi

SIGNATURE = "signed-secret"


def response(body=b"", *, status=200, length=True, chunked=False, **headers):
    """`length` is True for the real one, None for no such header, or the number to claim."""
    if length is not None:
        headers["content_length"] = len(body) if length is True else length
    if chunked:
        headers["transfer_encoding"] = "chunked"
        pieces = [body[start : start + 500] for start in range(0, len(body), 500)]
        body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode() + body


class MediaServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.hosts = frozenset([self.origin])
        self.answers, self.requests = {}, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def attach(self, answer, name="report.txt", *, stall=False, **fields):
        """With `stall`, the connection stays open after the answer until the client leaves."""
        id = str(len(self.answers) + 1)
        self.answers[f"/{id}?key={SIGNATURE}"] = answer, stall
        url = f"{self.origin}/{id}?key={SIGNATURE}"
        return nunchi.Attachment(id=id, name=name, url=url, **fields)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append({name.lower(): value for name, value in self.headers.items()})
        answer, stall = self.server.answers[self.path]
        with suppress(ConnectionError):
            self.wfile.write(answer)
            if stall:
                self.rfile.read()


class MediaOutlet(nunchi.Outlet):
    def __init__(self, media):
        self.media_hosts = media.hosts

    async def send(self, effect):
        return nunchi.Delivery(status="sent")


async def until(condition):
    while not condition():  # noqa: ASYNC110 (the condition is set by a thread)
        await trio.sleep(0.005)
