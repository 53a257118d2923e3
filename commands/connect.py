"""/connect: one person on several platforms."""

from commands.registry import Context, Reply, command
from commands.voice import Voice, later
from storage import linking, people


@command("connect", later("[code | confirm | cancel | undo]"))
async def connect(ctx: Context, text: str) -> str | Reply:
    """Link your accounts on other platforms"""
    say, here = ctx.voice.say, ctx.conversation.id
    if ctx.conversation.group:
        return Reply(say("Ask me that in a private chat."), failed=True)
    match text.lower():
        case "":
            code = await ctx.db.write(linking.begin, ctx.person.id, here)
            offer = say("Within 10 minutes, send me this from your other account: `!connect {code}`", code=code)
            accounts = await ctx.db.read(people.identities_of, ctx.person.id)
            listed = ", ".join(f"{known.realm} {known.user_id}" for known in accounts)
            linked = say("Linked now: {accounts}. {p}connect undo separates them.", accounts=listed)
            return f"{offer}\n\n{linked}" if len(accounts) > 1 else offer
        case "confirm":
            return await _confirm(ctx)
        case "cancel":
            await ctx.db.write(linking.cancel, here)
            return say("Cancelled. Nothing was linked.")
        case "undo":
            undone = await ctx.db.write(linking.undo, ctx.person.id)
            return say("Your accounts are separate again.") if undone else say("You have no linked accounts.")
        case _:
            return await _answer(ctx, text)


async def _answer(ctx: Context, code: str) -> str | Reply:
    say, here = ctx.voice.say, ctx.conversation
    invalid = Reply(say("That code is wrong, used or expired. {p}connect gives a new one."), failed=True)
    if not (request := await ctx.db.read(linking.by_code, code, here.account.workspace_id)):
        return invalid
    if request.person_id == ctx.person.id:
        return Reply(say("Send the code from your other account: this one is already yours."), failed=True)

    def ask(voice: Voice) -> Reply:
        text = voice.say(
            "{name} ({channel} {user}) sent your code, and would get your rights and your private data. "
            "If that is you, send {p}connect confirm. If not, send {p}connect cancel.",
            name=ctx.name[:80],
            channel=here.account.name,
            user=here.user_id,
        )
        return Reply(text, [(voice.say("Confirm"), "/connect confirm"), (voice.say("Cancel"), "/connect cancel")])

    if request.other_person_id != ctx.person.id:
        first = await ctx.db.read(people.get, request.person_id)
        try:
            await ctx.hub.tell(
                request.conversation_id,
                first.language or first.locale,
                ask,
                lambda db: linking.answer(db, request.id, ctx.person.id, here.id),
            )
        except linking.CodeUsed:
            return invalid
    return say("Now confirm it in the chat where you got the code.")


async def _confirm(ctx: Context) -> str | Reply:
    request = await ctx.db.read(linking.begun_in, ctx.conversation.id)
    if not request or not request.other_conversation_id:
        return Reply(ctx.voice.say("There is nothing to confirm. {p}connect gives a code."), failed=True)

    def done(voice: Voice) -> Reply:
        return Reply(voice.say("Your accounts are linked. {p}connect undo separates them."))

    await ctx.hub.tell(request.other_conversation_id, ctx.voice.language, done, lambda db: linking.join(db, request))
    return done(ctx.voice)
