"""Commands for admins of teams: a group's rules, what may be read into it, and further workspaces."""

from commands.registry import Context, Reply, command
from commands.voice import later, literal
from storage import accounts, choices, teams

_IN_A_GROUP = later("Send that in the group that it is for.")


async def _note(ctx: Context, action: str, change: str) -> None:
    await ctx.db.write(ctx.note, action, f"{change} in {ctx.conversation.account.name}:{ctx.conversation.chat}")


@command("replies", "[mentioned|always]", admin=True)
async def replies(ctx: Context, text: str) -> str | Reply:
    """Choose when I answer in this group"""
    say, scope, word = ctx.voice.say, teams.scope_of(ctx.conversation), text.lower()
    if not ctx.conversation.group:
        return Reply(say(_IN_A_GROUP), failed=True)
    if understood := word in ("mentioned", "always"):
        await ctx.db.write(choices.choose, scope, teams.REPLIES, "always" if word == "always" else "")
        await _note(ctx, "chat.replies", word)
    if teams.REPLIES in await ctx.db.read(teams.rules, scope):
        told = say("I answer every message here from people who are let in. Change that with {p}replies mentioned")
    else:
        told = say("I answer here when I am mentioned. Change that with {p}replies always")
    return Reply(told, failed=bool(text) and not understood)


@command("history", "[on|off]", admin=True)
async def history(ctx: Context, text: str) -> str | Reply:
    """Keep this group's messages, for summaries"""
    say, here, word = ctx.voice.say, ctx.conversation, text.lower()
    if not here.group:
        return Reply(say(_IN_A_GROUP), failed=True)
    if ctx.hub.serves_history(here.account):
        return say("I keep nothing here: I ask the platform for the history when someone needs it.")
    if understood := word in ("on", "off"):
        await ctx.hub.keep_history(here, on=word == "on")
        await _note(ctx, "chat.history", word)
    if teams.HISTORY in await ctx.db.read(teams.rules, teams.scope_of(here)):
        address = f"{here.account.name}:{here.chat}"
        told = say("I keep the messages that I see in this chat, {chat}. Erase them with {p}history off", chat=address)
    else:
        told = say("I keep no history of this chat. Start with {p}history on")
    return Reply(told, failed=bool(text) and not understood)


@command("share", later("[chat | stop number]"), admin=True, personal=True)
async def share(ctx: Context, text: str) -> str | Reply:
    """Let another chat's history be read into this one"""
    say, here = ctx.voice.say, ctx.conversation
    scope, (verb, _, number) = teams.scope_of(here), text.partition(" ")
    if verb.lower() == "stop":
        numbered = {str(n): each for n, each in enumerate((await ctx.db.read(teams.shared_with, scope)).items(), 1)}
        if number not in numbered:
            return Reply(say("Nothing shared has that number. {p}share lists them."), failed=True)
        source, label = numbered[number]
        await ctx.db.write(teams.share, source, scope, "")
        await _note(ctx, "chat.unshare", label)
    elif text:
        source, label = await ctx.hub.shareable(ctx, text)
        await ctx.db.write(teams.share, source, scope, label)
        await _note(ctx, "chat.share", label)
    address = f"{here.account.name}:{here.chat}"
    if not (shared := await ctx.db.read(teams.shared_with, scope)):
        return say("Nothing is shared with this chat, {chat}. Add a chat like this: {p}share #eng", chat=address)
    lines = [f"{n}. {literal(label)}" for n, label in enumerate(shared.values(), 1)]
    return "\n".join([say("Everyone in this chat, {chat}, can have these read out:", chat=address), "", *lines])


@command("workspace", later("[invite | remove name]"), admin=True, personal=True)
async def workspace(ctx: Context, text: str) -> str | Reply:
    """List, invite or remove further Slack workspaces"""
    say, workspaces = ctx.voice.say, ctx.hub.workspaces
    if ctx.scope not in (None, await ctx.db.read(accounts.default_workspace)):
        return Reply(say("Only an admin of the default workspace can do that."), failed=True)
    ctx.require_private()
    added, (verb, _, rest) = await ctx.db.read(teams.installed), text.partition(" ")
    match verb.lower():
        case "add":
            name, code = await workspaces.add(rest.strip())
            await ctx.db.write(ctx.note, "workspace.add", name)
            told = say("{name} is added.", name=name)
            if code:
                told += " " + say("To become its admin, send the bot this one-time code there: {code}", code=code)
            return Reply(told, secret=True)
        case "invite":
            told = say("This link installs Hubbub in one workspace, once, within a day. Whoever uses it is its admin.")
            link = await workspaces.invite()
            await ctx.db.write(ctx.note, "workspace.invite", "")
            return Reply(f"{told}\n\n<{link}>", secret=True)
        case "remove" if rest in added:
            await workspaces.remove(rest)
            await ctx.db.write(ctx.note, "workspace.remove", rest)
            return say("{name} is disconnected and its tokens are erased. Its conversations stay stored.", name=rest)
    states = {each.name: f"{each.state} {literal(each.reason)}".rstrip() for each in ctx.hub.channel_statuses()}
    hint = say(
        "Added workspaces: {count}. Add one with {p}workspace invite, or on the server with `hubbub workspace add`.",
        count=len(added),
    )
    lines = [f"- {literal(name)}: {states.get(name, 'off')}" for name in added]
    return Reply("\n".join([hint, "", *lines]), failed=bool(text))
