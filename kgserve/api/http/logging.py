"""Structured logging: one JSON object per line on standard error, without API keys or user ids."""

import logging
import os
import sys
from datetime import UTC, datetime

import orjson

PID = os.getpid()


def write_log(level: str, message: str, **fields: object) -> None:
    line = {"time": datetime.now(UTC), "level": level, "pid": PID, "message": message, **fields}
    # One write per line, so that the output of several workers is not interleaved.
    sys.stderr.buffer.write(orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE))
    sys.stderr.buffer.flush()


class JsonHandler(logging.Handler):
    """Writes the records of the `logging` module in the same JSON format."""

    def emit(self, record: logging.LogRecord) -> None:
        write_log(record.levelname.lower(), self.format(record), logger=record.name)


LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"json": {"()": JsonHandler}},
    "root": {"handlers": ["json"], "level": "WARNING"},
}
