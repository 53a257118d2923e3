"""/login: a link that signs whoever asked in to the console."""

from typing import Any, cast

from commands.registry import Context, Reply, command
from storage import logins, tokens

LINK_MINUTES = 10


@command("login")
async def login(ctx: Context, text: str) -> Reply:
    """Get a link to the web console"""
    say, here = ctx.voice.say, ctx.conversation
    server = cast(Any, ctx.settings).server  # the hub's own section, whose type commands may not import
    ctx.require_private(own_chat=True)
    if not (own_id := await ctx.db.read(logins.own_id, here.account, here.user_id)):  # the console or the API
        return Reply(say("You are signed in already."), failed=True)
    code = await ctx.db.write(tokens.replace_link, own_id, LINK_MINUTES * 60)
    lines = [say("This link signs you in once, within {minutes} minutes. Do not pass it on.", minutes=LINK_MINUTES)]
    lines.append(server.sign_in_link(code) if ctx.owner else f"<{server.sign_in_link(code)}>")
    if not server.public_url:
        lines.append(say("It opens only on the machine that runs Hubbub, as no public address is set."))
    return Reply("\n\n".join(lines), secret=True)
