"""The server's messages: one JSON object a line on standard error. They hold no user, session or item id."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("nextitem.server")


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": moment,
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "pid": record.process,
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "facts", {}))


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_AsJson())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def info(message: str, **facts: Any) -> None:
    _logger.info(message, extra={"facts": facts})


def error(message: str, traceback: bool = False, **facts: Any) -> None:
    _logger.error(message, exc_info=traceback, extra={"facts": facts})
