"""/connect: one person on several platforms. Each side sees who the other is, and each confirms."""

from sqlalchemy import Connection

from commands.registry import Context, Reply, command
from commands.voice import Voice, later
from storage import conversations, linking, pairings, people
from storage.linking import Linking

_INVALID = later("That code is wrong, used or expired. {p}connect gives a new one.")
_OUTRANKS = later(
    "Nothing was linked: that code is from {name} ({accounts}), who has fewer rights than you. "
    "If that is you, start with {p}connect from this account."
)
_TO_SENDER = later(
    "That code is from {name} ({accounts}), who would get your private data. "
    "If that is you, send {p}connect confirm {number}. If not, send {p}connect cancel."
)
_TO_ISSUER = later(
    "{name} ({accounts}) sent your code, and would get your rights and your private data. "
    "If that is you, send {p}connect confirm {number}. If not, send {p}connect cancel."
)


@command("connect", later("[code | confirm | cancel | undo]"))
async def connect(ctx: Context, text: str) -> str | Reply:
    """Link your accounts on other platforms"""
    say, here = ctx.voice.say, ctx.conversation.id
    ctx.require_private(own_chat=True)
    match text.lower().split():
        case []:
            code = await ctx.db.write(linking.begin, ctx.person.id, here)
            offer = say("Within 10 minutes, send me this from your other account: `!connect {code}`", code=code)
            if len(await ctx.db.read(people.identities_of, ctx.person.id)) > 1:
                listed = (await ctx.db.read(_described, ctx.person.id))["accounts"]
                offer += "\n\n" + say("Linked now: {accounts}. {p}connect undo separates them.", accounts=listed)
            return Reply(offer, secret=True)
        case ["confirm", *number]:
            return await _confirm(ctx, "".join(number))
        case ["cancel"]:
            await ctx.db.write(linking.cancel, here)
            return say("Cancelled. Nothing was linked.")
        case ["undo"]:
            undone = await ctx.db.write(linking.undo, ctx.person.id)
            return say("Your accounts are separate again.") if undone else say("You have no linked accounts.")
        case _:
            return await _answer(ctx, text)


def _described(db: Connection, person_id: int) -> dict[str, str]:
    theirs = people.identities_of(db, person_id)
    listed = ", ".join(f"{known.realm} {known.user_id}" for known in theirs)
    return {"name": people.get(db, person_id).name[:80], "accounts": listed}


def _question(voice: Voice, message: str, request: Linking, other: dict[str, str]) -> Reply:
    buttons = [(voice.say("Confirm"), f"/connect confirm {request.id}"), (voice.say("Cancel"), "/connect cancel")]
    return Reply(voice.say(message, number=request.id, **other), buttons)


async def _answer(ctx: Context, code: str) -> Reply:
    say, here = ctx.voice.say, ctx.conversation
    if not (request := await ctx.db.read(linking.by_code, code, here.account.workspace_id)):
        return Reply(say(_INVALID), failed=True)
    if request.person_id == ctx.person.id:
        return Reply(say("Send the code from your other account: this one is already yours."), failed=True)
    issuer = await ctx.db.read(_described, request.person_id)
    if await ctx.db.read(linking.outranks, ctx.person.id, request.person_id):
        return Reply(say(_OUTRANKS, **issuer), failed=True)
    if not await ctx.db.write(linking.answer, request.id, ctx.person.id, here.id):
        return Reply(say(_INVALID), failed=True)
    return _question(ctx.voice, _TO_SENDER, request, issuer)


async def _confirm(ctx: Context, number: str) -> str | Reply:
    """Only with the number of the request that was shown, so that a late press confirms no other."""
    nothing = Reply(ctx.voice.say("There is nothing to confirm. {p}connect gives a code."), failed=True)
    request = await ctx.db.read(linking.to_confirm_in, ctx.conversation.id)
    if not (request and request.other_person_id and request.other_conversation_id):
        return nothing
    is_issuer = request.conversation_id == ctx.conversation.id
    issuer, sender = [await ctx.db.read(_described, each) for each in (request.person_id, request.other_person_id)]
    joining = await ctx.db.read(conversations.get, request.other_conversation_id)

    def ask_issuer(voice: Voice) -> Reply:
        return _question(voice, _TO_ISSUER, request, sender)

    def done(voice: Voice) -> Reply:
        return Reply(voice.say("Your accounts are linked. {p}connect undo separates them."))

    def join(db: Connection) -> None:
        linking.join(db, request)
        pairings.close(db, joining.account.id, joining.user_id)  # it may have written as a stranger first
        if ctx.person.role == "admin":  # another account now has an admin's rights
            ctx.note(db, "person.link", f"#{request.other_person_id}: {sender['accounts']}")

    if number != str(request.id):
        return ask_issuer(ctx.voice) if is_issuer else _question(ctx.voice, _TO_SENDER, request, issuer)
    try:
        if is_issuer:
            await ctx.hub.tell(request.other_conversation_id, ctx.voice.language, done, join)
            return done(ctx.voice)
        if not request.accepted:
            first = await ctx.db.read(people.get, request.person_id)
            locale = first.language or first.locale
            await ctx.hub.tell(request.conversation_id, locale, ask_issuer, lambda db: linking.accept(db, request.id))
    except linking.Withdrawn:
        return nothing
    return ctx.voice.say("Now confirm it in the chat where you got the code.")
