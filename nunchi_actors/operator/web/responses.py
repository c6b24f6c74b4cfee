"""The console's answers over plain HTTP: their headers, its static files, and JSON."""

import json
from importlib import resources
from pathlib import PurePath

from nunchi_actors.transports.websocket.exchange import Response

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def json_response(status: int, document: object) -> Response:
    return Response(status, json.dumps(document).encode() + b"\n", "application/json")


def static_files() -> dict[str, Response]:
    """Read once, by name, so that no request's path ever reaches the file system."""
    files = {
        f"/{file.name}": Response(200, file.read_bytes(), f"{media_type}; charset=utf-8")
        for file in (resources.files(__package__) / "static").iterdir()
        if (media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix))
    }
    return files | {"/": files["/index.html"]}
