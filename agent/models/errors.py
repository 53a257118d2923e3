"""What a provider's failure means for the turn."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from langchain_core.exceptions import ContextOverflowError

from agent.contract import Ending

_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|maximum context|(prompt|input) (is )?too long|max_model_len"
    r"|maximum model length|token limit|range of input length|exceeds the maximum number of tokens"
    r"|maximum prompt length|prompt exceeds max|`max_new_tokens` must be",
    re.IGNORECASE,
)
_BAD_ACCOUNT = re.compile(
    r"insufficient_quota|credit balance|api key not valid|invalid_api_key|model_not_found|model not exist"
    r"|invalid model|not a valid model|could not resolve authentication|api key expired|location is not supported"
    r"|specified api usage limits|arrearage|insufficient balance|余额不足",
    re.IGNORECASE,
)
_UNWANTED = re.compile(
    r"image input|support images?|flagged|content[ _](filter|policy)|data_inspection_failed", re.IGNORECASE
)
# As Ollama, OpenRouter, vLLM and llama.cpp say it.
NO_TOOLS = re.compile(r"does not support tools|that support tool use|requires --enable-auto-tool|requires --jinja")
_OVER_A_MINUTES_TOKENS = "Request too large for"  # a 429 that no wait will cure
_BAD_DRAW = re.compile(r"tool_use_failed|output_parse_failed")  # a 400 for what the model wrote, not for the request
_ASKED_WAIT = re.compile(r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?s", re.IGNORECASE)


class ModelError(Exception):
    def __init__(self, ending: Ending, detail: str, retry_after: float = 0) -> None:
        super().__init__(detail)
        self.ending = ending
        self.retry_after = retry_after


def from_response(status: int, message: str, headers: Mapping[str, str]) -> ModelError:
    """Servers agree on little but the words, so those count first. An error inside a stream has status 200."""
    ending: Ending
    if _BAD_DRAW.search(message):
        ending = "model_down"
    elif status != 429 and (_UNWANTED.search(message) or NO_TOOLS.search(message)):
        ending = "refused"
    elif status in (401, 402, 403) or _BAD_ACCOUNT.search(message):
        ending = "bad_key"
    elif status == 413 or _OVER_A_MINUTES_TOKENS in message or (status != 429 and _TOO_LONG.search(message)):
        ending = "too_long"
    elif status in (400, 415, 422, 451) or (status == 200 and "invalid_request_error" in message):
        ending = "refused"
    elif status in (404, 405):
        ending = "bad_key"
    else:
        ending = "model_down"
    source = "The provider reported" if status == 200 else f"HTTP {status}"
    return ModelError(ending, f"{source}: {message}", asked_wait(headers, message))


def from_exception(error: Exception) -> ModelError:
    if isinstance(error, ModelError):
        return error
    if isinstance(error, ContextOverflowError):
        return ModelError("too_long", str(error))
    if isinstance(error, TimeoutError):
        return ModelError("model_down", "The model did not answer in time")
    if isinstance(status := getattr(error, "status_code", None), int):
        return from_response(status, str(error), getattr(getattr(error, "response", None), "headers", {}))
    return ModelError("too_long" if _TOO_LONG.search(str(error)) else "model_down", f"{type(error).__name__}: {error}")


def asked_wait(headers: Mapping[str, str], message: str = "") -> float:
    """In seconds. Azure asks in milliseconds, and Gemini only in words."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return float(asked[1]) if (asked := _ASKED_WAIT.search(message)) else 0
