"""The owner's changes to channels: the form that an adapter needs, its own sign-in, the live check and the saving."""

import asyncio
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import SecretStr, ValidationError

from channels.contract import Channel
from channels.settings import ChannelSettings
from commands.voice import later
from hub.api.types.settings import ChannelChange, ChannelField, ChannelForm, Connection
from hub.cli.checks import check_channel
from hub.config.drafting import Draft
from hub.config.reading import plainly
from hub.config.schema import adapter
from hub.services.attempt import Attempt
from hub.services.core import Actor, Hub, Problem, require_owner
from hub.services.settings import (
    FAILED,
    NEEDED,
    NEW_ADDRESS,
    Block,
    commit,
    draft_of,
    explained,
    filled,
    platform_of,
    put,
    put_secret,
    shown,
    tried,
)

Kind = type[Channel[Any]]


def _fields(kind: Kind, block: Block) -> list[ChannelField]:
    """The adapter's own keys, and who is let in."""
    fields = []
    for key, field in kind.settings_model.model_fields.items():
        if key == "allowed_users" or key not in ChannelSettings.model_fields:
            secret, required = SecretStr in (field.annotation, *get_args(field.annotation)), field.is_required()
            value, default = "" if secret else shown(block.get(key)), "" if required else shown(field.default or "")
            stored = key in block
            fields.append(
                ChannelField(key=key, secret=secret, required=required, stored=stored, value=value, default=default)
            )
    return fields


async def form(hub: Hub, actor: Actor, name: str, platform: str = "") -> ChannelForm:
    block = draft_of(hub, actor).document["channels"].get(name) or {"platform": platform}
    with explained():
        kind = await asyncio.to_thread(adapter, platform := platform_of(name, block))
    return ChannelForm(
        name=name, platform=platform, title=kind.title, steps=kind.setup_steps, fields=_fields(kind, block)
    )


def _edit(hub: Hub, draft: Draft, about: ChannelForm, change: ChannelChange, obtained: Mapping[str, Any]) -> Block:
    name, fields = about.name, {field.key: field for field in about.fields}
    block: Block = draft.document["channels"].setdefault(
        name, {} if name == about.platform else {"platform": about.platform}
    )
    block["enabled"] = True
    kept = [key for key, field in fields.items() if field.secret and key in block and not change.values.get(key)]
    for key, typed in change.values.items():
        if key not in fields:
            raise Problem(422, later("Choose one of: {known}"), key, known=", ".join(fields))
        if fields[key].secret:
            continue
        was = shown(filled(draft, block.get(key)))
        if put(block, key, typed) and "://" in was + typed and kept and not change.reuse_secrets:
            raise Problem(422, NEW_ADDRESS, kept[0])
    for key, value in {**change.values, **obtained}.items():
        if key in fields and fields[key].secret:
            if value:
                put_secret(hub, draft, block, key, value, f"{name}_{key}")
        elif key in obtained:
            block[key] = (
                value.replace("$", "$$") if isinstance(value, str) else [each.replace("$", "$$") for each in value]
            )
    return block


def _validate(kind: Kind, platform: str, given: Block) -> None:
    try:
        kind.settings_model.model_validate({"platform": platform, **given})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key, why = str(next(iter(error["loc"]), "")), plainly(error)
        raise Problem(422, NEEDED if error["type"] == "missing" else "{name}: {why}", key, name=key, why=why) from None


async def _connect(hub: Hub, actor: Actor, attempt: Attempt, about: ChannelForm, change: ChannelChange) -> None:
    name, kind, obtained = about.name, adapter(about.platform), dict[str, Any]()
    draft = draft_of(hub, actor)
    given = filled(draft, _edit(hub, draft, about, change, obtained))
    secrets = [field.key for field in about.fields if field.secret and field.required]
    has_failed = any(link.name == name and link.state == "failed" for link in hub.shop.links.chats)
    if not all((change.values if has_failed else given).get(key) for key in secrets):
        obtained = await attempt.sign_in(kind, given)
    _validate(kind, about.platform, given | obtained)

    def edit(draft: Draft) -> None:
        _edit(hub, draft, about, change, obtained)

    settings = await tried(hub, actor, edit)
    async with hub.service.roster.changing(name):
        with explained():
            first, *advice = await check_channel(name, settings.channels[name])
        if not first.ok:
            raise Problem(422, FAILED, why=first.text)
        await commit(hub, actor, edit, "channel.save", name)
    attempt.shown.said += [f"{finding.text} {finding.fix}" for finding in advice]
    attempt.shown.state = "connected"


async def connect(hub: Hub, actor: Actor, name: str, change: ChannelChange) -> Connection:
    """Returns once the channel is checked, saved and started, or as soon as its sign-in needs the person."""
    about = await form(hub, actor, name, change.platform)
    attempt = hub.attempts.begin(name)

    async def run() -> None:
        try:
            await _connect(hub, actor, attempt, about, change)
        except Problem as problem:
            attempt.problem = problem

    attempt.task = hub.shop.background.spawn(run())
    attempt.task.add_done_callback(lambda _: attempt.attention.set())
    await attempt.attention.wait()
    return attempt.step(None)


async def progress(hub: Hub, actor: Actor, name: str, answer: str | None = None) -> Connection:
    require_owner(actor)
    return await hub.attempts.follow(name, answer)


async def switch_off(hub: Hub, actor: Actor, name: str) -> None:
    """Its block stays in config.yaml, so that connecting it again needs no secret."""

    def edit(draft: Draft) -> None:
        if name not in draft.document["channels"]:
            raise Problem(404, later("There is no such channel."))
        draft.document["channels"][name]["enabled"] = False

    await tried(hub, actor, edit)
    hub.attempts.end(name)
    async with hub.service.roster.changing(name):
        await commit(hub, actor, edit, "channel.switch_off", name)
