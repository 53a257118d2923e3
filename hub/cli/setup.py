"""`hubbub setup`: asks, checks each answer live, and saves as it goes."""

import asyncio
import os
import sys
from collections.abc import Sequence
from typing import Any

import segno
from pydantic import SecretStr
from rich import get_console
from rich.markdown import Markdown
from rich.prompt import Confirm, IntPrompt, Prompt

from channels.errors import ChannelError
from hub import logs
from hub.cli.checks import Finding, channel_states, check_channel, check_model, is_held, show
from hub.config import drafting
from hub.config.drafting import ASSUMED_WINDOW, HOSTED, NO_KEY, SERVERS, offered_models, sign_in, variable_for
from hub.config.reading import OPENAI, expand
from hub.config.schema import adapter, platforms
from hub.home import Home, StartError
from hub.links import NETWORK_FAILURES

console = get_console()
SKIP = "skip"


class Draft(drafting.Draft):
    def secret(self, label: str, variable: str, *, optional: bool = False) -> str:
        """Ask for a secret, and return the reference that config.yaml holds in its place."""
        variable = variable_for(variable)
        hint = f" (Enter keeps ${variable})" if self.env.get(variable) else " (Enter for none)" if optional else ""
        while not (value := Prompt.ask(label + hint, password=sys.stdin.isatty()).strip()) and not hint:
            pass
        return self.keep(variable, value) if value else f"${variable}" if self.env.get(variable) else ""

    def keep(self, variable: str, value: str) -> str:
        if os.environ.get(variable := variable_for(variable), value) != value:
            console.print(f"${variable} is also set in this shell, and that value wins: unset it.", style="yellow")
        return super().keep(variable, value)


def run(home: Home) -> None:
    logs.configure("error", "text")
    try:
        console.print("[bold]1. A model[/]")
        while (provider := _choose("Provider", [*HOSTED, *SERVERS, SKIP])) != SKIP:
            if _conclude(draft := Draft(home), _add_model(draft, provider)):
                break
        console.print("\n[bold]2. Your chats[/]")
        while (platform := _choose("Add a channel", [*platforms(), SKIP])) != SKIP:
            _conclude(draft := Draft(home), _add_channel(draft, platform))
    except EOFError:
        raise StartError("setup was cut short; the steps that were finished are saved") from None
    except OSError as error:
        raise StartError(f"the last step could not be saved: {error.strerror or error}") from None
    console.print(f"\nSettings are in {home.root}. Start with `hubbub serve`, or try `hubbub chat`.", markup=False)


def _choose(question: str, choices: Sequence[str]) -> str:
    return Prompt.ask(question, choices=list(choices), default=SKIP, case_sensitive=False)


def _conclude(draft: Draft, findings: Sequence[Finding]) -> bool:
    for finding in findings:
        show(finding._replace(fix="") if not finding.ok else finding)
    if keep := findings[0].ok or (findings[0].subject != "settings" and Confirm.ask("Save it anyway?", default=False)):
        draft.save()
    return keep


def _add_model(draft: Draft, provider: str) -> list[Finding]:
    block: dict[str, Any] = {"name": provider, **HOSTED.get(provider, {"use": OPENAI["use"]})}
    if provider in HOSTED:
        block["api_key"] = draft.secret("API key", f"{provider}_API_KEY")
        block["model"] = Prompt.ask("Model", default=block["model"])
    else:
        block["base_url"] = Prompt.ask("Base URL", default=SERVERS[provider]).strip().rstrip("/")
        block["api_key"] = draft.secret("API key", f"{provider}_API_KEY", optional=True) or NO_KEY
        offered = asyncio.run(offered_models(block["base_url"], draft.env.get(block["api_key"][1:], NO_KEY)))
        if offered:
            console.print(f"It offers: {', '.join(list(offered)[:20])}", markup=False)
        block["model"] = Prompt.ask("Model", default=next(iter(offered), ...))
        block["context_window"] = IntPrompt.ask(
            "Context window, in tokens", default=offered.get(block["model"]) or ASSUMED_WINDOW
        )
    draft.document["models"] = [block, *(each for each in draft.document["models"] if each.get("name") != provider)]
    try:
        return [asyncio.run(check_model(draft.settings().models, provider))]
    except StartError as error:
        return [Finding("settings", False, str(error))]


class AtTerminal:
    """The channel contract's Operator."""

    def tell(self, text: str) -> None:
        console.print(text, markup=False, soft_wrap=True)

    def show_qr(self, content: str) -> None:
        segno.make(content, micro=False).terminal(compact=True)

    def ask(self, question: str) -> str:
        return Prompt.ask(question).strip()


def _add_channel(draft: Draft, platform: str) -> list[Finding]:
    blocks, name = draft.document["channels"], platform
    if name in blocks:
        name = Prompt.ask(f"Enter sets up {platform} again; a new name adds a further account", default=name).strip()
    block = blocks.setdefault(name, {} if name == platform else {"platform": platform})
    block["enabled"] = True
    try:
        kind = adapter(platform)
        console.print(Markdown(kind.setup_steps), soft_wrap=True)
        obtained = asyncio.run(sign_in(kind, expand(block, draft.env, lambda *_: None), AtTerminal()))
        for key, field in kind.settings_model.model_fields.items():
            if field.annotation is SecretStr and key in obtained:
                block[key] = draft.keep(f"{name}_{key}", obtained[key])
            elif key in obtained:
                block[key] = obtained[key]
            elif field.annotation is SecretStr and field.is_required():
                block[key] = draft.secret(key, f"{name}_{key}")
            elif field.is_required() and key != "platform":
                block[key] = Prompt.ask(key).strip()
        return asyncio.run(_check_unless_held(draft, name))
    except (StartError, ValueError, ChannelError, *NETWORK_FAILURES) as error:
        return [Finding("settings", False, logs.reason(error))]


async def _check_unless_held(draft: Draft, name: str) -> list[Finding]:
    settings = draft.settings()
    if service := draft.home.connect():
        service.close()
    if service and is_held(name, settings.channels[name], await channel_states(settings)):
        text = "saved without a check, which would take the connection from the running service"
        return [
            Finding(f"channel {name}", True, text, "It reconnects by itself: run `hubbub doctor` to see how that went.")
        ]
    return await check_channel(name, settings.channels[name])
