"""Asks one model, with timeouts and retries."""

import asyncio
import hashlib
import random
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import aiohttp
import structlog
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable
from pydantic import SecretStr
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from agent.budgets import Meter
from agent.contract import Turn, Usage
from agent.hooks import Hooks, ModelCall, through
from agent.models import thinking
from agent.models.compatible import CompatibleChat
from agent.models.errors import NO_TOOLS, ModelError, from_exception
from agent.models.loading import derives_from
from agent.models.prices import Prices
from agent.models.reply import Reply, finish_reason, native_in, parse_calls, usage_in
from agent.settings import ModelSettings
from agent.tokens import estimate
from agent.tools.toolbox import Toolbox
from storage.database import Unavailable

FIRST_WAIT = 1.0
LONGEST_WAIT = 60.0  # a provider that asks for more is treated as down
LONGEST_ANSWER = 3600.0
PREVIEW_SECONDS = 0.04
_CUT_SHORT = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_REFUSED = ("content_filter", "refusal", "safety", "sensitive", "recitation", "prohibited_content", "blocklist")
_BROKEN = (
    "error",
    "abort",
    "network_error",
    "insufficient_system_resource",
    "malformed_function_call",
    "function_call_filter",
)
_CACHE_WRITES = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")

log = structlog.get_logger()


def is_passing(error: BaseException) -> bool:
    if isinstance(error, aiohttp.ClientConnectionError):
        return True
    return isinstance(error, ModelError) and error.ending == "model_down" and error.retry_after <= LONGEST_WAIT


def _wait(state: RetryCallState) -> float:
    assert state.outcome
    backoff = FIRST_WAIT * 2.0 ** (state.attempt_number - 1) * random.uniform(0.75, 1.25)
    return max(min(backoff, LONGEST_WAIT), getattr(state.outcome.exception(), "retry_after", 0))


def retrying(retries: int, model: str) -> AsyncRetrying:
    def log_it(state: RetryCallState) -> None:
        log.warning("model failed, trying again", model=model, cause=str(state.outcome and state.outcome.exception()))

    stop = stop_after_attempt(retries + 1)
    return AsyncRetrying(retry=retry_if_exception(is_passing), stop=stop, wait=_wait, before_sleep=log_it, reraise=True)


def _secrets(fields: dict[str, Any]) -> list[str]:
    """What a provider might repeat in an error, longest first."""
    found = [value.get_secret_value().strip() for value in fields.values() if isinstance(value, SecretStr)]
    for key in ("default_headers", "default_query"):
        found += [str(value).rpartition(" ")[2] for value in (fields.get(key) or {}).values()]
    found.append(getattr(fields.get("base_url"), "password", None) or "")
    return sorted((secret for secret in found if len(secret) >= 6), key=len, reverse=True)


class Bill(NamedTuple):
    """Who pays for a request. The caller books an answer; one that is cut off is booked here, by estimate."""

    meter: Meter
    estimated_input: int
    turn: Turn | None = None  # whose step it is


class Model:
    def __init__(self, settings: ModelSettings, chat: BaseChatModel, hooks: Hooks | None = None) -> None:
        self.settings, self._hooks = settings, hooks.model if hooks else ()
        self._chat, keys = chat, settings.model_extra or {}
        name = keys.get("model") or keys.get("model_name") or ""
        self._prices = Prices(str(name), keys.get("base_url"), settings.price)
        self._bound: WeakKeyDictionary[Toolbox, Runnable[LanguageModelInput, AIMessage]] = WeakKeyDictionary()
        self._opens_thinking = settings.starts_thinking
        self._secrets = _secrets(vars(chat.options if isinstance(chat, CompatibleChat) else chat))
        self._request_keys: dict[str, Any] = {}
        if derives_from(type(chat), "ChatAnthropic"):
            self._request_keys["cache_control"] = {"type": "ephemeral"}
        self.takes_tools = settings.supports_tools and type(chat).bind_tools is not BaseChatModel.bind_tools

        address = [settings.use, type(chat).__name__, *map(keys.get, ("model", "model_name", "use_responses_api"))]
        address += [str(value) for key, value in sorted(keys.items()) if key.endswith(("_url", "_base", "_endpoint"))]
        # Tells whose reasoning a row holds, whatever the entry is called today.
        self.origin = hashlib.sha256(repr(address).encode()).hexdigest()[:8]

        window = settings.context_window
        longest_reply = keys.get("max_tokens") or keys.get("max_completion_tokens") or min(window // 4, 16_000)
        self.input_tokens = window - min(int(longest_reply), window // 2)

    async def usage(self, reply: Reply, estimated_input: int) -> Usage:
        """The provider's count, or else an estimate, with its price."""
        name = self.settings.name
        if counted := reply.usage:
            read, details = counted["input_tokens"], cast(dict[str, int | None], counted.get("input_token_details", {}))
            cached = min(details.get("cache_read") or 0, read)
            stored = min(sum(details.get(key) or 0 for key in _CACHE_WRITES), read - cached)
            return await self._prices.priced(Usage(name, read, counted["output_tokens"], cached), stored)
        written = f"{reply.text}{reply.calls or ''}{reply.native or ''}"
        return await self._prices.priced(Usage(name, estimated_input, estimate(written)))

    def thinking_keys(self, think: str) -> dict[str, Any]:
        given = self.settings.when_thinking_disabled if think == "off" else self.settings.when_thinking_enabled
        if think == "auto" or given is not None:
            return {} if think == "auto" else dict(given or {})
        if derives_from(type(self._chat), "ChatAnthropic") and think == "off":
            return {"thinking": {"type": "disabled"}}
        if derives_from(type(self._chat), "ChatAnthropic", "BaseChatOpenAI", "CompatibleChat"):
            return {"reasoning_effort": "none" if think == "off" else think}
        return {}

    async def stream(
        self,
        messages: Sequence[BaseMessage],
        tools: Toolbox | None,
        patience: float,
        keys: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[AIMessage]:
        """One request. Whatever goes wrong in it becomes a ModelError that holds no secret."""
        deadline = time.monotonic() + LONGEST_ANSWER
        try:
            chunks = self._with(tools).astream(messages, **self._request_keys, **(keys or {}))
            async with aclosing(cast(AsyncGenerator[AIMessage], chunks)):
                while True:
                    async with asyncio.timeout(min(patience, deadline - time.monotonic())):
                        chunk = await anext(chunks, None)
                    if chunk is None:
                        return
                    yield chunk
        except Exception as error:  # noqa: BLE001  any class may be behind the interface
            failure = from_exception(error)
        detail = str(failure)
        for secret in self._secrets:
            detail = detail.replace(secret, "[secret]")
        if self.takes_tools and NO_TOOLS.search(detail):
            log.warning("the model gets no tools until a restart", model=self.settings.name, cause=detail[:500])
            self.takes_tools = False
        raise ModelError(failure.ending, " ".join(detail[:500].split()), failure.retry_after)

    def _with(self, tools: Toolbox | None) -> Runnable[LanguageModelInput, AIMessage]:
        if tools is None or not tools.schemas or not self.takes_tools:
            return self._chat
        if tools not in self._bound:
            self._bound[tools] = self._chat.bind_tools(tools.schemas)
        return self._bound[tools]

    async def ask(
        self,
        messages: Sequence[BaseMessage],
        tools: Toolbox | None,
        bill: Bill | None,
        show: Callable[[str], object] = str,
        keys: Mapping[str, Any] | None = None,
    ) -> Reply:
        """One attempt. Raises OverBudget or ModelError."""
        chunks: list[AIMessage] = []
        if bill:
            await bill.meter.check()

        async def read(call: ModelCall) -> Reply:
            chunks.clear()  # a hook may ask again
            return await self._read(chunks, call.messages, tools, show, keys)

        try:
            return await through(self._hooks, ModelCall(self.settings, messages, bill.turn if bill else None), read)
        except (Exception, asyncio.CancelledError) as error:  # a hook may raise anything
            # Providers bill an answer that was begun, and a request that we walk away from.
            if bill and (chunks or isinstance(error, asyncio.CancelledError)):
                part = Reply("".join(chunk.text for chunk in chunks), [], {}, usage_in(chunks), cut_short=True)
                with suppress(Unavailable):
                    await bill.meter.charge(await self.usage(part, bill.estimated_input))
            raise

    async def _read(
        self,
        chunks: list[AIMessage],
        messages: Sequence[BaseMessage],
        tools: Toolbox | None,
        show: Callable[[str], object],
        keys: Mapping[str, Any] | None,
    ) -> Reply:
        raw, shown, shown_at = "", "", 0.0
        opened = self._opens_thinking
        async with aclosing(self.stream(messages, tools, self.settings.timeout, keys)) as stream:
            async for chunk in stream:
                chunks.append(chunk)
                raw += chunk.content if isinstance(chunk.content, str) else chunk.text
                is_last = getattr(chunk, "chunk_position", "last") == "last"
                if is_last or time.monotonic() - shown_at < PREVIEW_SECONDS:
                    continue
                if (text := thinking.visible(raw, opened=opened, whole=False)) and text != shown:
                    shown, shown_at = text, time.monotonic()
                    show(text)

        reason = finish_reason(chunks)
        if reason in _REFUSED or reason in _BROKEN:
            raise ModelError("refused" if reason in _REFUSED else "model_down", f"The answer ended with {reason}")
        cut_short = reason in _CUT_SHORT
        if thinking.was_opened(raw):
            self._opens_thinking = True
        elif not thinking.CLOSE.search(raw) and not cut_short:  # it did not think this time, so this is the answer
            opened, self._opens_thinking = False, self.settings.starts_thinking
        text = thinking.visible(raw, opened=opened, whole=not cut_short)
        return Reply(text, parse_calls(chunks), native_in(chunks), usage_in(chunks), cut_short)
