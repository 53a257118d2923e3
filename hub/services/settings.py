"""The owner's changes to config.yaml: what all of them share, and those to models and general settings."""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from typing import Any
from zoneinfo import available_timezones

from commands.voice import later
from hub import logs
from hub.api.types.settings import ChannelSetup, General, ModelChange, ModelSetup, Setup
from hub.cli.checks import check_model
from hub.config.drafting import ASSUMED_WINDOW, HOSTED, NO_KEY, SERVERS, Draft, offered_models, variable_for
from hub.config.reading import OPENAI, VARIABLE, expand
from hub.config.saving import Changed
from hub.config.schema import Settings
from hub.home import StartError
from hub.services.core import Actor, Hub, Problem, note, require_owner

Block = dict[str, Any]
Edit = Callable[[Draft], object]
SAVING_TRIES = 20
FAILED = later("The check failed, so nothing was saved: {why}")
NEW_ADDRESS = later("The address has changed. Type the secret again, or allow the stored one to be sent there.")
NEEDED = later("This is needed: {name}")
_CARRY_SECRETS = ("openai_api_key", "anthropic_api_key", "default_headers", "default_query")


@contextmanager
def explained(status: int = 422) -> Iterator[None]:
    try:
        yield
    except (StartError, ValueError) as error:
        raise Problem(status, "{why}", why=logs.reason(error)) from None


def draft_of(hub: Hub, actor: Actor) -> Draft:
    require_owner(actor)
    with explained(409):
        draft = Draft(hub.home)
    models, channels = draft.document["models"], draft.document["channels"]
    is_shaped = isinstance(models, list) and isinstance(channels, dict)
    if not (is_shaped and all(isinstance(block, dict) for block in (*models, *channels.values()))):
        raise Problem(409, "{why}", why=hub.config.problem)
    return draft


async def tried(hub: Hub, actor: Actor, edit: Edit) -> Settings:
    """The settings as they would be, if Hubbub could start with them."""
    edit(draft := draft_of(hub, actor))
    with explained():
        settings = await asyncio.to_thread(draft.settings)
        await asyncio.to_thread(hub.config.build_models, settings)
    return settings


async def commit(hub: Hub, actor: Actor, edit: Edit, action: str, subject: str) -> None:
    """From a fresh draft, as a check takes a while. In one step, so no message meets a new key at an old address."""
    for tries_left in reversed(range(SAVING_TRIES)):
        edit(draft := draft_of(hub, actor))
        try:
            draft.save()
            break
        except OSError as error:
            if not (tries_left and isinstance(error, Changed)):
                raise Problem(409, later("The settings cannot be written: {why}"), why=error.strerror) from None
        await asyncio.sleep(0.1)  # another process is saving or reading them
    await hub.db.write(note, actor, action, subject)


def shown(value: object) -> str:
    return ", ".join(map(shown, value)) if isinstance(value, list) else logs.redact(str("" if value is None else value))


def filled(draft: Draft, value: Any) -> Any:
    return expand(value, draft.env, lambda *_: None)


def put(block: Block, key: str, typed: str) -> bool:
    """What was typed is never a variable, but a value that comes back as it was shown stays. True if it changed."""
    if typed == shown(block.get(key)):
        return False
    if typed:
        block[key] = typed.replace("$", "$$")
    else:
        del block[key]
    return True


def put_secret(hub: Hub, draft: Draft, block: Block, key: str, typed: str, name: str) -> None:
    """Under a variable that nothing else refers to, and that the real environment does not override."""
    held, block[key] = VARIABLE.fullmatch(str(block.get(key))), ""
    taken = {found[2] or found[3] for found in VARIABLE.finditer(json.dumps(draft.document, default=str))}
    names = chain([held[2] or held[3] or name] if held else [], [name], (f"{name}_{number}" for number in count(2)))
    free = (each for each in map(variable_for, names) if each not in taken and each not in hub.config.inherited)
    block[key] = draft.keep(next(free), typed)


def platform_of(name: str, block: Mapping[str, Any]) -> str:
    return str(block.get("platform") or name).lower()


async def setup(hub: Hub, actor: Actor) -> Setup:
    document, settings = draft_of(hub, actor).document, hub.config.settings
    links, channels = {link.name: link for link in hub.shop.links.chats}, []
    for name, block in document["channels"].items():
        state, reason = (link.state, link.reason) if (link := links.get(name)) else ("off", "")
        channels.append(ChannelSetup(name=str(name), platform=platform_of(name, block), state=state, reason=reason))
    models = [
        ModelSetup(
            **{key: shown(block.get(key)) for key in ("name", "model", "base_url")},
            context_window=window if isinstance(window := block.get("context_window"), int) else None,
            has_key=block.get("api_key", NO_KEY) != NO_KEY,
        )
        for block in document["models"]
    ]
    return Setup(
        general=General(language=settings.language, timezone=str(settings.timezone)),
        models=models,
        channels=channels,
        admin_code=await hub.service.offer_admin_code(),
        problem=logs.redact(hub.config.problem),
    )


async def set_general(hub: Hub, actor: Actor, wanted: General) -> None:
    require_owner(actor)
    if wanted.timezone not in await asyncio.to_thread(available_timezones):
        raise Problem(422, later("Use the name of a time zone, such as Europe/Berlin or Asia/Shanghai."), "timezone")
    settings = hub.config.settings
    changed = {key: value for key, value in wanted if value != str(getattr(settings, key))}
    await commit(hub, actor, lambda draft: draft.document.update(changed), "settings.save", ", ".join(changed))


def _model_block(draft: Draft, name: str) -> Block | None:
    return next((block for block in draft.document["models"] if block.get("name") == name), None)


def _edit_model(hub: Hub, draft: Draft, name: str, change: ModelChange) -> Block:
    models, provider = draft.document["models"], change.provider
    if not (block := _model_block(draft, name)):
        if provider not in (known := HOSTED | SERVERS):
            raise Problem(422, later("Choose one of: {known}"), "provider", known=", ".join(known))
        defaults = HOSTED.get(provider) or {"use": OPENAI["use"], "base_url": SERVERS[provider]}
        models.append(block := {"name": name, **defaults, "api_key": NO_KEY})
        if provider in HOSTED and not change.api_key:
            raise Problem(422, NEEDED, "api_key", name="api_key")
    if change.base_url and put(block, "base_url", change.base_url) and not change.reuse_secrets:
        has_key = block.setdefault("api_key", NO_KEY) != NO_KEY
        if (has_key and not change.api_key) or any(key in block for key in _CARRY_SECRETS):
            raise Problem(422, NEW_ADDRESS, "api_key")
    if change.api_key:
        put_secret(hub, draft, block, "api_key", change.api_key, f"{provider or name}_API_KEY")
    if change.model:
        put(block, "model", change.model)
    if change.context_window:
        block["context_window"] = change.context_window
    if change.default and models[0] is not block:
        models.insert(0, models.pop(models.index(block)))
    return block


async def save_model(hub: Hub, actor: Actor, name: str, change: ModelChange) -> None:
    """Saves it only if it answers."""
    is_new = not _model_block(draft := draft_of(hub, actor), name)
    block = filled(draft, _edit_model(hub, draft, name, change))
    if is_new and change.provider in SERVERS:
        offered = await offered_models(block["base_url"].rstrip("/"), block["api_key"])
        if not (model := change.model or str(next(iter(offered), ""))):
            raise Problem(422, later("The server lists no models. Check its address and key, or name one."), "base_url")
        window = change.context_window or offered.get(model) or ASSUMED_WINDOW
        change = change.model_copy(update={"model": model, "context_window": window})

    def edit(draft: Draft) -> None:
        _edit_model(hub, draft, name, change)

    if not (finding := await check_model((await tried(hub, actor, edit)).models, name)).ok:
        raise Problem(422, FAILED, finding.key, why=finding.text)
    await commit(hub, actor, edit, "model.save", name)


async def remove_model(hub: Hub, actor: Actor, name: str) -> None:
    def edit(draft: Draft) -> None:
        if not (block := _model_block(draft, name)):
            raise Problem(404, later("There is no such model."))
        draft.document["models"].remove(block)

    await tried(hub, actor, edit)  # something may still name it
    await commit(hub, actor, edit, "model.remove", name)
