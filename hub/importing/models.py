"""DeerFlow's `models`."""

from collections.abc import Mapping

import aiohttp

from agent.models import Models
from agent.models.compatible import Options
from agent.settings import CHAT_OPENAI, ModelSettings
from hub.config.drafting import NO_KEY, SERVERS
from hub.importing.source import Block, Source, block, entries
from hub.importing.target import Target

OPENAI_ADDRESSES = ("OPENAI_API_BASE", "OPENAI_BASE_URL")
ANTHROPIC_ADDRESSES = ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL")
_RENAMED = {
    "api_base": "base_url",
    "openai_api_base": "base_url",
    "openai_api_key": "api_key",
    "model_name": "model",
    "request_timeout": "timeout",
    "default_request_timeout": "timeout",
    "read_timeout": "timeout",
    "num_predict": "max_tokens",
    "num_ctx": "context_window",
}
_ONLY_FOR_DEERFLOW = ("display_name", "description", "supports_thinking", "supports_reasoning_effort")
_COMPATIBLE_KEYS = {*Options.model_fields, *ModelSettings.model_fields, "use_responses_api", "output_version"}
_PRICES = {"input_per_million": "input", "output_per_million": "output", "input_cache_hit_per_million": "cached"}
_SUBSCRIPTIONS = ("deerflow.models.claude_provider", "deerflow.models.openai_codex_provider")


def bring(source: Source, target: Target, http: aiohttp.ClientSession) -> None:
    """After Hubbub's own, so that its default stays the default."""
    for given in map(block, entries(source.config.pop("models", None))):
        with target.attempt(what := f"model {given.get('name')}"):
            model, unknown = _translated(given, source.env)
            names = target.model_names
            old = target.document["models"][names.index(model["name"])] if model["name"] in names else None
            if target.may_set(old):
                target.check(what, {"models": [model]}, lambda settings: Models(settings.models, http))
            if target.takes(what, old, model):
                at, models = names.index(model["name"]) if old else len(names), target.document.get("models") or []
                models[at : at + 1] = [model]
                target.document["models"] = models
            target.left_over(what, unknown)


def _translated(given: Block, env: Mapping[str, str]) -> tuple[Block, Block]:
    """The entry, and the keys that have no place in it."""
    use = str(given.get("use") or CHAT_OPENAI)
    if use.startswith(_SUBSCRIPTIONS):
        raise ValueError("it reads another program's login. Use that program as an outside agent")
    if not given.get("name"):
        raise ValueError("it has no name")
    model = {_RENAMED.get(key, key): value for key, value in given.items() if value is not None}
    model = {key: value for key, value in model.items() if key not in _ONLY_FOR_DEERFLOW}
    model |= {"name": str(given["name"]), "supports_vision": given.get("supports_vision") or False}
    if pricing := block(model.pop("pricing", None)):
        model["price"] = {_PRICES.get(key, key): value for key, value in pricing.items()}
    if thinking := model.pop("thinking", None):
        model["when_thinking_enabled"] = {"thinking": thinking} | block(model.get("when_thinking_enabled"))
    # What its class would take from the environment is spelt out, as Hubbub's own models share that.
    for name in ANTHROPIC_ADDRESSES if "anthropic" in use else OPENAI_ADDRESSES if "openai" in use else ():
        if name in env:
            model.setdefault("base_url", env[name])
    if use.startswith("langchain_ollama"):
        root = str(model.get("base_url", "")).rstrip("/")
        model |= {"base_url": f"{root}/v1" if root else SERVERS["ollama"], "api_key": NO_KEY}
    elif "deepseek" in use.lower():
        model = model | {"base_url": SERVERS["deepseek"], "api_key": "$DEEPSEEK_API_KEY"} | model
    elif use != CHAT_OPENAI and not use.startswith("deerflow.models."):
        return model, {}
    model.setdefault("api_key", "$OPENAI_API_KEY")
    model.pop("use", None)  # these are all servers of OpenAI's protocol
    unknown = {key: value for key, value in model.items() if key not in _COMPATIBLE_KEYS}
    return {key: value for key, value in model.items() if key not in unknown}, unknown
