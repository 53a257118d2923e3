"""What the hub does with a team's news: who has left, and who opened their own page."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import batched

import structlog
from sqlalchemy import Connection

from channels.errors import ChannelError
from channels.markdown import Document, parse
from channels.teams import Directory, Standing
from commands import dispatch
from commands.registry import Context, Invocation
from commands.voice import Voice, language_of, later
from hub import access, logs
from hub.config.live import Config
from hub.links import NETWORK_FAILURES
from hub.turns.desk import Desk
from storage import conversations, people, secrets
from storage.accounts import Account
from storage.database import Unavailable

log = structlog.get_logger()
ROLL_CALL_SECONDS = 6 * 3600
AT_ONCE, PAUSE_SECONDS = 20, 30  # leaves most of Slack's 100 look-ups a minute for live chats
PAGE = {"schedule": later("Schedules"), "memory": later("Memory"), "usage": later("Usage")}


class TeamHost:
    """The contract's `Host`, for one account."""

    def __init__(self, desk: Desk, config: Config, account: Account) -> None:
        self._desk, self._db, self._config, self._account = desk, desk.resources.db, config, account

    async def changed(self, user: str, standing: Standing) -> None:
        known = await self._db.read(people.find, self._account, user)
        if known and known.standing != standing:
            await self._db.write(self._change, known.person.id, user, standing)
            log.info("someone's place in the team changed", channel=self._account.name, user=user, now=standing)

    def _change(self, db: Connection, person_id: int, user: str, standing: Standing) -> None:
        people.set_standing(db, self._account, user, standing)
        if standing == "gone":
            for each in people.mark_gone(db, person_id) | {person_id}:
                secrets.forget_all(db, secrets.of_person(each))
            people.unpair(db, person_id)
        access.drop_work_if_shut_out(db, self._config, person_id)

    async def call_the_roll(self, directory: Directory, still_here: Callable[[], bool]) -> None:
        """Finds the changes that were announced while Hubbub was away."""
        while still_here():
            with suppress(Unavailable):
                everyone = await self._db.read(people.everyone, self._account.workspace_id)
                users = [known.user_id for known in everyone if known.realm == self._account.realm]
                for some in batched(users, AT_ONCE):
                    try:
                        for user, standing in (await directory.standings(some)).items():
                            await self.changed(user, standing)
                    except (ChannelError, *NETWORK_FAILURES) as error:
                        log.warning("could not check the team", channel=self._account.name, reason=logs.reason(error))
                    await asyncio.sleep(PAUSE_SECONDS)
            await asyncio.sleep(ROLL_CALL_SECONDS)

    async def home(self, user: str, chat: str) -> Sequence[tuple[str, Document]]:
        db, account, settings = self._db, self._account, self._config.settings
        known = await db.read(people.find, account, user)
        locales = (known.person.language, known.person.locale) if known else ()
        voice = Voice(language_of(*locales, settings.language), account.command_prefix)
        admitted = await db.read(access.is_admitted, self._config, known.person.id) if known else False
        if not (known and admitted):
            return [("Hubbub", parse(voice.say("Write to me in the Messages tab to begin.")))]
        entered = await db.write(conversations.enter, account.id, chat, "", user_id=user, route="", addressed_at=0)
        ctx = Context(
            db=db,
            hub=self._desk,
            conversation=await db.read(conversations.get, entered),
            person=known.person,
            name=known.person.name,
            voice=voice,
            inbox_id=0,
            owner=False,
        )
        replies = {title: await dispatch.run(ctx, Invocation(name, "")) for name, title in PAGE.items()}
        return [(voice.say(title), parse(reply.text)) for title, reply in replies.items() if reply and not reply.failed]
