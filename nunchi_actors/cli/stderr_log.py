"""The log on standard error. A record is always one line, whatever room text it quotes."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nunchi_actors.config import Config, setup_for
from nunchi_actors.contract import timestamp_of
from nunchi_actors.errors import describe
from nunchi_actors.journal import TurnRecord
from nunchi_actors.rules.text import shorten

from .log_writer import BackgroundHandler
from .output import inert
from .redaction import keep_secret, redact

MAX_MESSAGE_LENGTH = 4000


class LineFormatter(logging.Formatter):
    def __init__(self, *, tracebacks: bool = False) -> None:
        super().__init__()
        self._tracebacks = tracebacks

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        lines = [f"{self.formatTime(record, '%H:%M:%S')} {level}{self.message(record)}"]
        lines += [f"    | {line}" for line in self.traceback(record).splitlines()]
        return "\n".join(map(inert, lines))

    def message(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        error = record.exc_info and record.exc_info[1]
        if error and (cause := describe(error)) not in message:
            message += f": {cause}"
        return shorten(redact(message), MAX_MESSAGE_LENGTH)

    def traceback(self, record: logging.LogRecord) -> str:
        return self.formatException(record.exc_info) if record.exc_info and self._tracebacks else ""


class JsonFormatter(LineFormatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": timestamp_of(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self.message(record),
        }
        turn: TurnRecord | None = getattr(record, "turn", None)
        extras = {"turn": turn and turn.row(), "traceback": self.traceback(record)}
        return redact(json.dumps(fields | {key: value for key, value in extras.items() if value}))


@contextmanager
def logging_to_stderr(
    config: Config, *, verbose: bool = False, as_json: bool = False
) -> Iterator[None]:
    """From here on, the configuration's secrets are also kept out of all that is printed."""
    setup = setup_for(config, os.environ)
    keep_secret(setup.transport_secrets | setup.model_secrets)
    handler = BackgroundHandler()
    handler.setFormatter((JsonFormatter if as_json else LineFormatter)(tracebacks=verbose))
    logging.getLogger().addHandler(handler)
    # Other libraries stay at warnings: their debug lines hold request bodies and headers.
    logging.getLogger("nunchi_actors").setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.finish()
