"""Answers the inbox rows that need no model: commands, strangers and the like."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from io import BytesIO

import structlog
from sqlalchemy import Connection

from agent.contract import Requester
from agent.toolset import Toolset
from channels.messages import Inbound
from channels.teams import Whispering
from commands import dispatch
from commands.registry import ChannelStatus, Context, Reply, Stopped, Workspaces, recognise
from commands.voice import Voice, language_of
from hub import access, records
from hub.config.live import Config
from hub.records import Recipient
from hub.teams import sharing
from hub.teams.toolset import ChatHistory
from hub.turns.goals import PAUSED
from hub.turns.turn import NOTICES, Workshop
from storage import accounts, asks, codes, conversations, goals, inbox, pairings, people, teams, turns
from storage.conversations import Conversation
from storage.database import Unavailable
from storage.inbox import Message
from storage.secrets import Sealer

log = structlog.get_logger()
MOST_REQUESTS_ANNOUNCED = 10  # past this, strangers could fill an admin's chat


def _asks_model(row: Message) -> bool:
    invoked = recognise(row.body.get("text", "")) if row.kind == "command" else None
    return bool(invoked and invoked.command and invoked.command.asks_model(invoked.text))


class Desk:
    """Also the commands' `Controls`."""

    workspaces: Workspaces  # set by the service

    def __init__(
        self, shop: Workshop, config: Config, toolsets: Sequence[Toolset], interrupt: Callable[[int], None]
    ) -> None:
        self.toolsets, self.resources = toolsets, shop.resources
        self._shop, self._db, self._config, self._interrupt = shop, shop.db, config, interrupt
        self._sealer = Sealer(shop.resources.home)

    async def handle(self, row: Message) -> None:
        structlog.contextvars.bind_contextvars(trace=row.trace)
        conversation = await self._db.read(conversations.get, row.conversation_id)
        message = records.inbound(row) if row.kind == "stop" else await self._shop.intake.named(row, conversation)
        person = await self._db.read(people.get, row.person_id) if row.person_id else None
        locales = (
            person.language if person else "",
            message.sender.locale,
            person.locale if person else "",
            self._config.settings.language,
        )
        to = Recipient.answering(message, conversation, row.id, *locales)
        if row.kind == "stranger" and not message.sender.anonymous:
            told = await self._db.write(self._offer_pairing, row, message, to)
        else:
            aside = await self._aside(message, conversation)
            to = replace(to, route=aside or to.route)
            reply, sealed = await self._reply(row, message, person, to, aside=bool(aside)), ""
            if reply and reply.secret:
                sealed = await self._sealer.seal(reply.text)
                reply = reply._replace(text=to.voice.say("That code could not be shown. Please ask for another."))
            files = [reply.file] if reply and reply.file else []
            copies = [(name, await asyncio.to_thread(self._shop.files.store, BytesIO(data))) for name, data in files]

            def answer(db: Connection) -> list[Conversation]:
                if inbox.close(db, row.id) and reply:
                    for name, copy in copies:
                        to.queue(db, name, file=copy)
                    to.queue(db, reply.text, "notice" if reply.failed else "answer", reply.buttons, sealed=sealed)
                    if codes.SECRET.search(message.text):  # it may still be live
                        inbox.rewrite(db, row.id, row.body | {"text": codes.SECRET.sub("…", message.text)})
                if person:
                    people.describe(db, person, message.sender.name, message.sender.locale)
                return [conversation]

            told = await self._db.write(answer)
        for each in told:
            self._shop.courier.wake(each)

    async def _aside(self, message: Inbound, here: Conversation) -> str:
        """The route by which only its sender sees the reply to a personal command in a group, if there is one."""
        if not (here.group and (invoked := recognise(message.text)) and invoked.command and invoked.command.personal):
            return ""
        link = await self._shop.links.wait_for(here.account.id, 3)
        return link.channel.aside(message.route) if link and isinstance(link.channel, Whispering) else ""

    async def _reply(
        self, row: Message, message: Inbound, person: people.Person | None, to: Recipient, *, aside: bool
    ) -> Reply | None:
        say = to.voice.say
        if row.kind == "claim":
            return Reply(say("You are now the admin. Write to me, or send {p}help."))
        if row.kind == "flood":
            text = say("That is more than I can take. I am skipping your messages until they come more slowly.")
        elif row.kind == "unsupported":
            text = say("I cannot read that kind of message ({kind}).", kind=message.unsupported)
        elif person and (invocation := recognise(message.text)):
            owner = to.conversation.account.platform == accounts.TERMINAL
            ctx = Context(
                db=self._db,
                hub=self,
                conversation=to.conversation,
                person=person,
                name=message.sender.name,
                voice=to.voice,
                inbox_id=row.id,
                owner=owner,
                aside=aside,
            )
            try:
                if invocation.text and invocation.command and invocation.command.sealed:
                    invocation = invocation._replace(text=await self._sealer.unseal(invocation.text))
                return await dispatch.run(ctx, invocation)
            except Unavailable:
                raise
            except Exception:
                log.exception("command failed", command=invocation.name)
                text = say(NOTICES["failed"], trace=row.trace)
        else:
            text = say("I cannot tell who you are. Please write under your own name.")
        return Reply(text, failed=True)

    def _offer_pairing(self, db: Connection, row: Message, message: Inbound, to: Recipient) -> list[Conversation]:
        account, sender = to.conversation.account, message.sender
        if not inbox.close(db, row.id, "ignored"):
            return []
        if not (code := pairings.ask(db, account.id, sender.id, sender.name, to.language, to.conversation.id)):
            return []
        text = to.voice.say(
            "I do not know you yet. Ask an admin to let you in with this pairing code: `{code}`", code=code
        )
        to.queue(db, text, "notice")
        log.info("a stranger asks to be let in", channel=account.name, approve_with=f"hubbub pair {code}")
        told = [to.conversation]
        if len(pairings.pending(db, account.workspace_id)) > MOST_REQUESTS_ANNOUNCED:
            return told
        paired = people.everyone(db, account.workspace_id, only_paired=True)
        admins = {k.person: k for k in paired if k.person.role == "admin"}
        for admin, known in admins.items():
            if known.realm != accounts.TERMINAL and (private := conversations.private_with(db, known)):
                ask = self._pushing(db, private, admin.language, admin.locale)
                text = ask.voice.say(
                    "{name} ({channel} {user}) asks to be let in. Approve with {p}pair {code}",
                    name=sender.name[:80],
                    channel=account.name,
                    user=sender.id,
                    code=code,
                )
                buttons = [(ask.voice.say("Approve"), f"/pair {code}"), (ask.voice.say("Deny"), f"/pair deny {code}")]
                ask.queue(db, text, "notice", buttons)
                told.append(ask.conversation)
        return told

    def _pushing(self, db: Connection, conversation_id: int, *locales: str) -> Recipient:
        return Recipient(conversations.get(db, conversation_id), language_of(*locales, self._config.settings.language))

    def toolset[T: Toolset](self, kind: type[T]) -> T:
        return next(each for each in self.toolsets if isinstance(each, kind))

    def defaults(self, account: accounts.Account) -> dict[str, str]:
        return self._config.defaults(account)

    def channel_statuses(self) -> Sequence[ChannelStatus]:
        return [ChannelStatus(link.name, link.state, link.reason) for link in self._shop.links.chats]

    def unpair(self, db: Connection, person_id: int) -> None:
        access.unpair(db, self._config, person_id)

    def may_go_on(self, db: Connection, here: Conversation, person_id: int) -> bool:
        return access.may_go_on(db, self._config, here, person_id)

    def serves_history(self, account: accounts.Account) -> bool:
        return sharing.directory_of(self._shop, account) is not None

    async def keep_history(self, here: Conversation, *, on: bool) -> None:
        await self._db.write(teams.set_history, teams.scope_of(here), on=on)
        self._db.news.tell("history")
        await self.toolset(ChatHistory).refresh()

    async def shareable(self, ctx: Context, name: str) -> tuple[str, str]:
        source = await sharing.shareable(self._shop, Requester.of(ctx.conversation, ctx.person), name, ctx.conversation)
        return source.scope, source.name

    async def tell(
        self,
        conversation_id: int,
        locale: str,
        write: Callable[[Voice], Reply],
        along_with: Callable[[Connection], object],
    ) -> None:
        def queue(db: Connection) -> Conversation:
            along_with(db)
            to = self._pushing(db, conversation_id, locale)
            message = write(to.voice)
            to.queue(db, message.text, "notice", message.buttons)
            return to.conversation

        self._shop.courier.wake(await self._db.write(queue))

    async def stop(self, ctx: Context) -> Stopped:
        """Close the turn in the database first, so that its worker can write nothing more."""
        here, whose = ctx.conversation.id, ctx.person.id if ctx.conversation.group else None

        def close(db: Connection) -> Stopped:
            conversations.epoch(db, here)  # takes the row's lock
            voided = asks.void(db, here, None if ctx.person.role == "admin" else whose)
            goal = goals.active(db, conversations.current_thread(db, here))
            if goal and ctx.has_say_over(goal.person_id):
                goals.save(db, goal._replace(state="paused"))
                inbox.stop_goal_checks(db, here)
                paused = ctx.voice.say(PAUSED)
            else:
                paused = ""
            commands = [row.id for row in inbox.in_state(db, here, "waiting") if _asks_model(row)]
            waiting = inbox.stop_waiting(db, here, whose, before=ctx.inbox_id, also=commands)
            turn = turns.running(db, here)
            if not turn or turn.inbox_id > ctx.inbox_id:
                return Stopped(False, waiting, voided, paused, refused=False)
            if not ctx.has_say_over(turn.person_id):
                return Stopped(False, waiting, voided, paused, refused=True)
            conversations.next_epoch(db, here)
            turns.finish(db, turn.id, "stopped")
            inbox.mark(db, inbox.in_state(db, here, "taken"), "stopped")
            opener = records.inbound(inbox.get(db, turn.inbox_id))
            to = Recipient.answering(opener, ctx.conversation, turn.inbox_id, ctx.voice.language)
            say = ctx.voice.say
            text = say("Stopped. Waiting messages dropped: {count}.", count=waiting) if waiting else say("Stopped.")
            to.queue(db, f"{text} {paused}".strip(), "notice")
            return Stopped(True, waiting, voided, paused, refused=False)

        stopped = await self._db.write(close)
        if stopped.turn or ((stopped.paused or stopped.waiting) and not stopped.refused):
            self._interrupt(here)
            self._shop.courier.wake(ctx.conversation)
        return stopped
