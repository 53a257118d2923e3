"""Commands for admins: letting people in, and finding out what happened."""

import re
from datetime import UTC, datetime

from sqlalchemy import Connection

from commands.registry import Context, Reply, command
from commands.voice import Voice, later, literal
from storage import accounts, conversations, inbox, outbox, pairings, people, turns
from storage.pairings import Request

MOST_LISTED = 20
_PEOPLE = later("Accounts found: {count}. Search with {p}role and a name, or set one like {p}role 7 guest")
_PAIRED = later("Paired accounts found: {count}. Search with {p}unpair and a name, or remove one like {p}unpair 7")
_NOW = {
    "admin": later("{name} is now an admin."),
    "member": later("{name} is now a member."),
    "guest": later("{name} is now a guest."),
}


@command("pair", later("[code [admin | guest] | deny code]"), admin=True, personal=True)
async def pair(ctx: Context, text: str) -> str | Reply:
    """List who is asking to be let in, or answer them"""
    say, requests = ctx.voice.say, await ctx.db.read(pairings.pending, ctx.scope)
    if not text:
        return await _list_requests(ctx, requests)
    words = re.findall(r"[\w-]+", text.upper())  # a pasted code may bring its backticks or a full stop
    code = "".join(word for word in words if word not in ("DENY", "ADMIN", "MEMBER", "GUEST")).replace("-", "")
    if not (request := next((each for each in requests if each.code.replace("-", "") == code), None)):
        return Reply(say("No request has that code. {p}pair lists them."), failed=True)
    name = request.name or request.user_id
    account = await ctx.db.read(accounts.get, request.account_id)
    wanted: people.Role = next((role for role in people.RANKS if role.upper() in words), "member")
    granted: list[people.Role] = []

    def turn_away(db: Connection) -> None:
        pairings.deny(db, request.code)
        ctx.note(db, "pairing.deny", f"{request.user_id} deny: {request.name}", account.workspace_id)

    if "DENY" in words:
        await ctx.db.write(turn_away)
        return say("{name} was not let in.", name=name)

    def let_in(db: Connection) -> None:
        granted.append(people.pair(db, account, request.user_id, request.name, wanted).role)
        pairings.close(db, request.account_id, request.user_id)
        ctx.note(db, "pairing.approve", f"{request.user_id} {granted[0]}: {request.name}", account.workspace_id)

    def welcome(voice: Voice) -> Reply:
        return Reply(voice.say("You have been let in. Please send your message again."))

    await ctx.hub.tell(request.conversation_id, request.locale, welcome, let_in)
    return say(_NOW[granted[0]], name=name)


async def _list_requests(ctx: Context, requests: list[Request]) -> str:
    ctx.require_private()
    if not requests:
        return ctx.voice.say("Nobody is waiting to be let in.")
    lines = [
        ctx.voice.say("Waiting to be let in: {count}. Approve with {p}pair and the code.", count=len(requests)),
        "",
    ]
    for request in requests[:MOST_LISTED]:
        channel = (await ctx.db.read(accounts.get, request.account_id)).name
        lines.append(f"- `{request.code}` {literal(request.name)} ({literal(channel)} {literal(request.user_id)})")
    return "\n".join(lines)


@command("unpair", later("[name | number]"), admin=True, personal=True)
async def unpair(ctx: Context, text: str) -> str | Reply:
    """List the paired people, or take one's access away"""
    say, theirs = ctx.voice.say, await _numbered(ctx, text)
    if not (theirs and theirs[0].paired and any(known.realm != accounts.TERMINAL for known in theirs)):
        return await _search(ctx, text, only_paired=True)
    person = theirs[0].person
    if _is_owner(theirs) and not (ctx.owner or person.id == ctx.person.id):
        return Reply(say("Only the owner of this installation can do that."), failed=True)

    def take_away(db: Connection) -> None:
        ctx.note(db, "person.unpair", f"#{person.id}: {person.name}", theirs[0].workspace_id)
        ctx.hub.unpair(db, person.id)

    await ctx.db.write(take_away)
    return say(
        "{name} is no longer paired. The allowed_users and allow_team settings still apply.", name=person.name or text
    )


@command("role", later("[name | number admin|member|guest]"), admin=True, personal=True)
async def role(ctx: Context, text: str) -> str | Reply:
    """List people, or set someone's role"""
    say, (*number, word) = ctx.voice.say, text.lower().split() or [""]
    if not (wanted := next((each for each in people.RANKS if number and each == word), None)):
        return await _search(ctx, text, only_paired=False)
    if not (theirs := await _numbered(ctx, " ".join(number))):
        return Reply(say("Nobody has that number. {p}role lists people."), failed=True)
    person = theirs[0].person
    if person.id == ctx.person.id or _is_owner(theirs):
        return Reply(say("You cannot change your own role, or that of the server's owner."), failed=True)

    def change(db: Connection) -> None:
        people.set_role(db, theirs[0], wanted)
        ctx.note(db, "person.role", f"#{person.id} {wanted}: {person.name}", theirs[0].workspace_id)

    await ctx.db.write(change)
    return say(_NOW[wanted], name=person.name or theirs[0].user_id)


async def _numbered(ctx: Context, text: str) -> list[people.Known]:
    """The identities of the person with that number, if they are within this admin's reach."""
    number = re.fullmatch(r"#?([0-9]{1,15})", text)
    theirs = await ctx.db.read(people.identities_of, int(number[1])) if number else []
    return [known for known in theirs if ctx.scope in (None, known.workspace_id)]


def _is_owner(theirs: list[people.Known]) -> bool:
    return any(known.realm == accounts.TERMINAL for known in theirs)


async def _search(ctx: Context, text: str, *, only_paired: bool) -> str | Reply:
    say, sought = ctx.voice.say, text.lstrip("@")[:200]
    ctx.require_private()
    count, found = await ctx.db.read(people.search, ctx.scope, sought, MOST_LISTED, only_paired=only_paired)
    hint = say(_PAIRED if only_paired else _PEOPLE, count=count)
    lines = [
        f"- \\#{person.id} {literal(person.name)} ({literal(realm)} {literal(user_id)}, {person.role})"
        for person, _, realm, user_id, *_ in found
    ]
    return Reply("\n".join([hint, "", *lines]), failed=bool(text) and (only_paired or not found))


@command("trace", later("reference"), admin=True, personal=True)
async def trace(ctx: Context, text: str) -> str | Reply:
    """Show what happened to a message"""
    say, read = ctx.voice.say, ctx.db.read
    ctx.require_private()
    message = await read(inbox.by_trace, text.strip("`.。 ").lower()) if text.isprintable() else None
    account = message and (await read(conversations.get, message.conversation_id)).account
    if not message or not account or ctx.scope not in (None, account.workspace_id):
        return Reply(say("No message has that reference. Send {p}trace and the one in the notice."), failed=True)
    when = datetime.fromtimestamp(message.received_at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    lines = [say("Received on {channel} at {when}: {state}", channel=account.name, when=when, state=message.state)]
    opener = message.id
    if message.turn_id:
        turn = await read(turns.report, message.turn_id)
        opener = turn.inbox_id
        summary = say("Turn: {state}, {model}, {input_tokens} tokens in, {output_tokens} out", **turn._asdict())
        lines.append(f"{summary} {literal(turn.error)}")
    for letter in await read(outbox.replies_to, opener):
        seconds = f"{(letter.finished_at or letter.created_at) - message.received_at:.2f}"
        line = say("Reply after {seconds} s: {state}", seconds=seconds, state=letter.state)
        lines.append(f"{line} {say('(may have been sent twice)') * letter.maybe_doubled} {literal(letter.error)}")
    return "\n".join(f"- {' '.join(line.split())}" for line in lines)


async def service_status(ctx: Context) -> list[str]:
    """The lines that only admins see in /status."""
    homes, default = await ctx.db.read(accounts.workspaces_by_name), await ctx.db.read(accounts.default_workspace)
    lines = [
        f"{literal(channel.name)}: {channel.state} {literal(channel.reason)}".rstrip()
        for channel in ctx.hub.channel_statuses()
        if ctx.scope in (None, homes.get(channel.name, default))
    ]
    for channel, chat, reason, count in (await ctx.db.read(outbox.parked, ctx.scope))[:5]:
        parked = ctx.voice.say(
            "Parked until someone writes in {channel} {chat}: {count}.", channel=channel, chat=chat, count=count
        )
        lines.append(f"{parked} {literal(reason)}")
    if dead := await ctx.db.read(outbox.count_dead, ctx.scope):
        lines.append(ctx.voice.say("Messages that could not be delivered: {count}. The newest:", count=dead))
        for channel, chat, reason, reference in await ctx.db.read(outbox.newest_dead, ctx.scope, 5):
            lines.append(f"- {literal(channel)} {literal(chat)}: {literal(reason)} {reference or ''}")
    return lines
