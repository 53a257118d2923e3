"""ChatOpenAI's Chat Completions, over aiohttp: the stock client costs more per chunk than Hubbub does per turn."""

import hashlib
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any, NoReturn, cast

import aiohttp
import orjson
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, BaseCallbackManager
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, SystemMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, HttpUrl, SecretStr
from yarl import URL

from agent.models.errors import from_response
from agent.models.wire import REASONING_FIELDS, error_text, read_answer, to_wire

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=15)  # silence is timed by the caller
_MOST_TRIES = 4  # a server may have several things to object to
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_RESPONSES_ONLY = re.compile(r"codex|^gpt-5[.\d]*-(pro|sol)|^gpt-6")


def _env(*names: str, default: str | None = None) -> Callable[[], Any]:
    return lambda: next(filter(None, map(os.environ.get, names)), default)


class _Sampling(BaseModel):
    """The keys that go into a request as they are."""

    model: str = Field(validation_alias=AliasChoices("model", "model_name"))
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    max_completion_tokens: int | None = Field(default=None, gt=0)
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    logit_bias: dict[int, int] | None = None
    stop: list[str] | str | None = Field(default=None, validation_alias=AliasChoices("stop", "stop_sequences"))
    reasoning_effort: str | None = None
    verbosity: str | None = None
    service_tier: str | None = None
    store: bool | None = None


class Options(_Sampling):
    """The keys of ChatOpenAI that are served here, with its defaults from the environment."""

    model_config = ConfigDict(validate_default=True, coerce_numbers_to_str=True)

    base_url: HttpUrl = Field(
        default_factory=_env("OPENAI_API_BASE", "OPENAI_BASE_URL", default="https://api.openai.com/v1"),
        validation_alias=AliasChoices("base_url", "openai_api_base"),
    )
    api_key: SecretStr | None = Field(
        default_factory=_env("OPENAI_API_KEY"), validation_alias=AliasChoices("api_key", "openai_api_key")
    )
    organization: str | None = Field(default_factory=_env("OPENAI_ORG_ID", "OPENAI_ORGANIZATION"))
    default_headers: dict[str, str] = {}
    default_query: dict[str, str] = {}
    model_kwargs: dict[str, Any] = {}
    extra_body: dict[str, Any] = {}
    streaming: bool = True
    disable_streaming: bool = False
    stream_usage: bool = True

    @property
    def needs_responses_api(self) -> bool:
        return self.base_url.host == "api.openai.com" and bool(_RESPONSES_ONLY.search(self.model))

    @property
    def is_openai(self) -> bool:
        return (self.url.host or "").endswith((".openai.com", ".azure.com"))

    @cached_property
    def url(self) -> URL:
        base = URL(str(self.base_url))
        return (base / "chat/completions").with_query({**base.query, **self.default_query})

    @cached_property
    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if self.api_key and not self.url.user:
            headers["authorization"] = f"Bearer {self.api_key.get_secret_value().strip()}"
        if self.organization:
            headers["openai-organization"] = self.organization
        return headers | {name.lower(): value for name, value in self.default_headers.items()}

    @cached_property
    def body(self) -> dict[str, Any]:
        body = self.model_dump(mode="json", include=set(_Sampling.model_fields), exclude_none=True)
        # OpenAI's reasoning models refuse max_tokens, and many other servers know nothing else.
        if self.max_tokens and self.is_openai:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if self.model.startswith("gpt-5") and "chat" not in self.model and self.reasoning_effort != "none":
            body.pop("temperature", None)  # refused by these models, so ChatOpenAI drops it too
        body["stream"] = self.streaming and not self.disable_streaming
        if body["stream"] and self.stream_usage:
            body["stream_options"] = {"include_usage": True}
        return body | self.model_kwargs | self.extra_body


class CompatibleChat(BaseChatModel):
    options: Options
    http: aiohttp.ClientSession
    bound: dict[str, Any] = Field(default_factory=dict)

    @property
    def _llm_type(self) -> str:
        return "openai-compatible"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        """Takes schemas in OpenAI's own form, and serialises them once."""
        return self.model_copy(update={"bound": {"tools": orjson.Fragment(orjson.dumps(tools)), **kwargs}})

    async def astream(  # type: ignore[override]
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[BaseMessage]:
        """With no callback listening, skip the base class's copies of every message and chunk for them."""
        callbacks = (config or var_child_runnable_config.get() or {}).get("callbacks")
        unheard = isinstance(callbacks, BaseCallbackManager) and not (callbacks.handlers or self.callbacks)
        direct = unheard and isinstance(input, list) and isinstance(input[0], SystemMessage)
        chunks = (
            self._read(cast(list[BaseMessage], input), **kwargs) if direct else super().astream(input, config, **kwargs)
        )
        async with aclosing(cast(AsyncGenerator[BaseMessage], chunks)):
            async for chunk in chunks:
                yield chunk

    def _generate(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("An aiohttp session can only be used asynchronously")

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return await agenerate_from_stream(self._astream(*args, **kwargs))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(self._read(messages, stop, **kwargs)) as chunks:
            async for chunk in chunks:
                yield ChatGenerationChunk(message=chunk)

    async def _read(
        self, messages: list[BaseMessage], stop: list[str] | None = None, **kwargs: Any
    ) -> AsyncGenerator[AIMessageChunk]:
        options = self.options
        kwargs |= kwargs.pop("extra_body", {})
        if "max_tokens" in kwargs and options.is_openai:
            kwargs["max_completion_tokens"] = kwargs.pop("max_tokens")
        body = {
            **options.body,
            **self.bound,
            **kwargs,
            **({"stop": stop} if stop else {}),
            "messages": list(map(to_wire, messages)),
        }
        for tries_left in reversed(range(_MOST_TRIES)):
            async with self.http.post(
                options.url, data=orjson.dumps(body), headers=options.headers, timeout=_TIMEOUT
            ) as response:
                if response.ok:
                    async for chunk in read_answer(response):
                        yield chunk
                    return
                complaint = await error_text(response)
            if not tries_left or response.status not in (400, 422) or not _mend(body, complaint):
                raise from_response(response.status, complaint, response.headers)


def _mend(body: dict[str, Any], complaint: str) -> bool:
    """Change the request where a server is known to be particular, and say whether anything changed."""
    if "stream_options" in complaint:
        return body.pop("stream_options", None) is not None
    messages = body["messages"]
    answers = [message for message in messages if message["role"] == "assistant"]
    calls = [call for message in answers for call in message.get("tool_calls", ())]
    if "thought_signature" in complaint:  # Gemini, of an approved call or another model's
        return bool([call.setdefault("extra_content", _UNSIGNED) for call in calls if "extra_content" not in call])
    if "with a length of 9" in complaint:  # Mistral
        for part in (*calls, *messages):
            for key in part.keys() & {"id", "tool_call_id"}:
                part[key] = hashlib.sha256(part[key].encode()).hexdigest()[:9]
        return bool(calls)
    if "'user' after role 'tool'" in complaint:  # Mistral too, of a picture or a message that came during a call
        gaps = [
            n for n in range(1, len(messages)) if (messages[n - 1]["role"], messages[n]["role"]) == ("tool", "user")
        ]
        for gap in reversed(gaps):
            messages.insert(gap, {"role": "assistant", "content": "(I have the results.)"})
        return bool(gaps)
    if "reasoning" not in complaint:
        return False
    if "reasoning_content" in complaint and re.search("missing|must be|required", complaint, re.IGNORECASE):
        # DeepSeek and Kimi want the field even on what another model wrote.
        lacking = [message for message in answers if "reasoning_content" not in message]
        for message in lacking:
            message["reasoning_content"] = ""
        return bool(lacking)
    # Others write reasoning but refuse to read it.
    removed = [
        message.pop(field)
        for message in answers
        for field in (*REASONING_FIELDS, "reasoning_details")
        if field in message
    ]
    return bool(removed)
