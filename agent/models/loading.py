"""Builds the chat model that a `models` entry describes."""

import difflib
import importlib
import os
from collections.abc import Collection
from typing import Any

import aiohttp
from langchain_core.language_models import BaseChatModel
from pydantic import AliasChoices, BaseModel, ValidationError

from agent.models.compatible import CompatibleChat, Options
from agent.settings import CHAT_OPENAI, ModelSettings

_EXTRAS = {"langchain_openai": "hubbub[openai]", "langchain_anthropic": "hubbub[anthropic]"}
_HOMES = {CHAT_OPENAI: "https://api.openai.com/", "langchain_anthropic:ChatAnthropic": "https://api.anthropic.com/"}
_ADDRESSES = ("base_url", "openai_api_base", "anthropic_api_url")
_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")
_RETIRED_SWITCHES = ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER")


def silence_langchain() -> None:
    """A variable left over from another program must not make LangChain send conversations to LangSmith."""
    if any(name in os.environ for name in (*_TRACING_SWITCHES, *_RETIRED_SWITCHES)):
        import langsmith

        langsmith.configure(enabled=False)
        for name in _RETIRED_SWITCHES:  # with tracing off, these make every request raise
            os.environ.pop(name, None)


def load(settings: ModelSettings, http: aiohttp.ClientSession) -> BaseChatModel:
    keys = _keeping_the_key_at_home(settings)
    try:
        if settings.use == CHAT_OPENAI and keys.keys() <= _keys_of(Options):
            options = Options.model_validate(keys)
            if not options.needs_responses_api:
                return CompatibleChat(options=options, http=http)
        return _build(settings, keys)
    except ValidationError as error:  # its own text would repeat the values, secrets included
        faults = (": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
        raise ValueError("; ".join(faults)) from None


def _keeping_the_key_at_home(settings: ModelSettings) -> dict[str, Any]:
    """Given no key, these classes take their maker's from the environment, whatever server they are pointed at."""
    keys = settings.model_extra or {}
    address = next((str(keys[key]) for key in _ADDRESSES if keys.get(key)), "")
    home = _HOMES.get(settings.use)
    if home and address and not f"{address}/".startswith(home) and not any(key.endswith("api_key") for key in keys):
        return keys | {"api_key": "none"}
    return keys


def _build(settings: ModelSettings, keys: dict[str, Any]) -> BaseChatModel:
    module, name = settings.use.split(":")
    try:
        chat_class = getattr(importlib.import_module(module), name, None)
    except ImportError as error:
        package = module.partition(".")[0]
        advice = f"install {_EXTRAS.get(package, package.replace('_', '-'))}"
        if settings.use == CHAT_OPENAI and (unknown := _unknown(keys, _keys_of(Options))):
            raise ValueError(f"{unknown}; if it is a key of ChatOpenAI, {advice}") from None
        raise ValueError(f"use: cannot import {module} ({error}); {advice}") from None
    if not (isinstance(chat_class, type) and issubclass(chat_class, BaseChatModel)):
        raise ValueError(f"use: {module} has no LangChain chat class named {name}")
    known = _keys_of(chat_class)
    if unknown := _unknown(keys, known):
        raise ValueError(unknown)
    # Retries and timeouts are ours, so that they are the same for every provider.
    defaults = {"max_retries": 0, "stream_usage": True, "stream_chunk_timeout": None}
    if derives_from(chat_class, "BaseChatOpenAI", "ChatAnthropic"):
        defaults["require_finish_signal"] = True  # behind a base_url they would take a cut stream for a whole one
    try:
        return chat_class(**{key: value for key, value in defaults.items() if key in known} | keys)
    except ValidationError:
        raise
    except Exception as error:  # noqa: BLE001  each SDK has its own error for a missing key
        raise ValueError(f"use: {name} could not be set up: {error}") from None


def derives_from(chat_class: type, *names: str) -> bool:
    """By name, since importing those classes is slow and they may not be installed."""
    return any(base.__name__ in names for base in chat_class.__mro__)


def _keys_of(model: type[BaseModel]) -> set[str]:
    keys = set(model.model_fields)
    for field in model.model_fields.values():
        alias = field.validation_alias
        keys.update(
            key for key in (alias.choices if isinstance(alias, AliasChoices) else [alias]) if isinstance(key, str)
        )
    return keys


def _unknown(keys: Collection[str], known: set[str]) -> str:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, [*known, *ModelSettings.model_fields], 1, cutoff=0.75)
            return f"{key}: unknown key" + (f" (did you mean {close[0]}?)" if close else "")
    return ""
