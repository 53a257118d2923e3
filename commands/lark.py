"""/lark: each person lets Lark's CLI act as them."""

import math
import re

from agent.lark.settings import SCOPE
from agent.lark.toolset import Lark
from agent.memory.audiences import audience_of
from commands.registry import Context, Reply, command
from commands.voice import later

MOST_SCOPES = 200


@command("lark", later("[login [scopes] | logout]"), listed=False)
async def lark(ctx: Context, text: str) -> str | Reply:
    """Let me use Lark or Feishu as you"""
    say, toolset = ctx.voice.say, ctx.hub.toolset(Lark)
    if not ctx.settings.lark.app_id:
        return Reply(say("Lark is not set up here. An admin can add `lark` to config.yaml."), failed=True)
    ctx.require_private(own_chat=True)
    from agent.lark.grants import LarkError

    owners = (await ctx.db.read(audience_of, ctx.requester, "")).own
    verb, *scopes = re.findall(r"[^\s,，\"']+", text) or [""]
    try:
        match verb.lower():
            case "login" if len(scopes) <= MOST_SCOPES and all(re.fullmatch(SCOPE, each) for each in scopes):
                return await _login(ctx, toolset, owners[0], scopes)
            case "logout" if not scopes:
                return await _logout(ctx, toolset, owners)
            case "":
                for owner in owners:
                    if await toolset.grants.token(owner) and (grant := await toolset.grants.held(owner)):
                        return say(
                            "I may use Lark as you, for: {scopes}. {p}lark logout ends that.", scopes=grant.scope
                        )
                return say("You have not authorised Lark. Send {p}lark login.")
    except LarkError as error:
        return Reply(say("That did not work with Lark ({reason}).", reason=str(error)), failed=True)
    return ctx.usage("lark")


async def _login(ctx: Context, toolset: Lark, owner: str, scopes: list[str]) -> Reply:
    held = await toolset.grants.held(owner)
    link = await toolset.grants.begin([*(held.scope.split() if held else ()), *scopes])

    async def finish() -> None:
        if await toolset.grants.wait(owner, link):
            outcome = later("Lark is authorised. {p}lark logout ends that.")
        else:
            outcome = later("Lark was not authorised. {p}lark login gives a new link.")
        await ctx.hub.tell(
            ctx.conversation.id, ctx.person.locale, lambda voice: Reply(voice.say(outcome)), lambda _: None
        )

    toolset.attend(owner, finish())
    words = later("Open this link within {minutes} minutes to let me use Lark as you. Do not pass it on.")
    told = ctx.voice.say(words, minutes=math.ceil(link.expires_in / 60))
    return Reply(f"{told}\n\n<{link.verification_uri_complete}>", secret=True)


async def _logout(ctx: Context, toolset: Lark, owners: tuple[str, ...]) -> str:
    from agent.lark.grants import LarkError

    words = later("I no longer have access to your Lark.")
    for owner in owners:
        toolset.drop_login(owner)
        try:
            await toolset.grants.revoke(owner)
        except LarkError:
            words = later(
                "I have erased your Lark authorisation, but could not tell Lark. Revoke it in Lark's settings."
            )
    return ctx.voice.say(words)
