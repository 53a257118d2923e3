"""Structured logs, with secrets taken out of every line, whichever library wrote it."""

import logging
import re
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import structlog
from pydantic import SecretStr

SECRET_NAME = re.compile(r"(key|token|secret|password|authorization|credentials?|cookie)$", re.IGNORECASE)
SECRET_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:sk|xox[a-z]|xapp)-[\w*.-]{6,}"  # provider and Slack keys, configured or not
    r"|(?<=/bot)\d+(?::|%3A)[\w-]+"
    r"|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)"
    r"|(?<=[?&]ticket=)[\w-]+"
)
SHORTEST_SECRET = 8  # local servers take keys such as "none", which must not vanish from every line
_secrets: list[str] = []


def hide_secrets_in(value: object, name: str = "") -> None:
    """Note each secret in some settings or an environment, for `redact`."""
    if isinstance(value, SecretStr):
        hide_secrets_in(value.get_secret_value(), "secret")
    elif isinstance(value, Mapping):
        for key, item in value.items():
            hide_secrets_in(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            hide_secrets_in(item, name)
    elif isinstance(value, str) and SECRET_NAME.search(name) and len(value) >= SHORTEST_SECRET:
        secret = value.removeprefix("Bearer ")
        _secrets[:] = sorted({*_secrets, secret, quote(secret, safe="")}, key=len, reverse=True)


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "[secret]")
    return SECRET_SHAPE.sub("[secret]", text)


def reason(error: BaseException) -> str:
    """An error as a short line that is safe to store and show."""
    return redact(str(error) or type(error).__name__)[:500]


class _Redacting(structlog.stdlib.ProcessorFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


_SHARED: list[Any] = [
    structlog.contextvars.merge_contextvars,
    structlog.processors.add_log_level,
    structlog.processors.TimeStamper("iso"),
]
# On import, because structlog's own default prints tracebacks with their local variables.
structlog.configure(
    processors=[structlog.stdlib.filter_by_level, *_SHARED, _Redacting.wrap_for_formatter],
    logger_factory=structlog.stdlib.LoggerFactory(),
    wrapper_class=structlog.make_filtering_bound_logger(logging.NOTSET),
    cache_logger_on_first_use=True,
)


def configure(level: str, style: str = "auto") -> None:
    readable = style == "text" or (style == "auto" and sys.stderr.isatty())
    render: Any = structlog.processors.JSONRenderer(ensure_ascii=False)
    if readable:
        render = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
    handler = logging.StreamHandler()
    finish: list[Any] = [_Redacting.remove_processors_meta, structlog.processors.format_exc_info, render]
    handler.setFormatter(_Redacting(processors=finish, foreign_pre_chain=_SHARED))
    # SDKs log whole messages and URLs below WARNING, so only our own packages follow the setting.
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, logging.getLevelName(level.upper())), force=True)
    logging.captureWarnings(True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # the logging HOWTO's way to skip a walk of the stack for each line
    for package in ("hub", "commands", "agent", "skills", "storage", "channels"):
        logging.getLogger(package).setLevel(level.upper())
