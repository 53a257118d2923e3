"""The agent's `schedule` tool, and the way in for commands and the queue."""

import asyncio
import secrets
from functools import cached_property
from typing import TYPE_CHECKING

from agent.tools.base import Arguments, Context, Tool, ToolError
from agent.toolset import Offer, Scope
from commands.schedules import OPTIONS, Actor, Request, Scheduler
from commands.voice import Refusal
from hub.hub_toolset import HubToolset
from hub.schedules.checking import may_schedule
from hub.schedules.clock import Clock
from hub.schedules.posts import Posts
from hub.tasks import Lanes, forever
from hub.turns.turn import Turn, Workshop
from storage import inbox, people
from storage import schedules_runs as runs
from storage.conversations import Conversation
from storage.inbox import Message
from storage.news import MISSED
from storage.schedules import Job

if TYPE_CHECKING:
    from hub.config.live import Config
    from hub.schedules.managing import Manager
    from hub.schedules.running import Runner
    from hub.turns.queue import Queue

_LOOKING = ("list", "show", "history")
_ACTIONS = ("remind", "add", *_LOOKING, "edit", "pause", "resume", "run", "preview", "delete")
_DESCRIPTION = (
    "Scheduled jobs. remind posts `text` as it is; add has an agent do `text`, which must stand alone. "
    "`when` is in their local time: in 10m, tomorrow 18:30, 2027-03-05 09:00, every 2h, every weekday at 9am, "
    "cron 0 9 1 * *. Lists are comma-separated. `to`: here (default), channel (not in a thread), me, #name. "
    "A digest reads what is new in `feeds` (URLs) and `chats` (#name). `tools`: those it may use without approval. "
    "`skip`: ISO dates."
)
_TEXTS = ("when", "text", "to", "feeds", "chats", "tools", "zone", "language", "skip")
_PARAMETERS = {
    "type": "object",
    "properties": {"action": {"type": "string", "enum": list(_ACTIONS)}, "job": {"type": "integer"}}
    | {name: {"type": "string"} for name in _TEXTS},
    "required": ["action"],
}


def _needs_approval(context: Context, arguments: Arguments) -> bool:
    """A web page must not plant a job, and the model must not approve tools for itself."""
    return arguments.get("action") not in _LOOKING and (context.scope.tainted or bool(arguments.get("tools")))


class Schedules(HubToolset, Scheduler):
    def attach(self, shop: Workshop, queue: Queue, config: Config) -> None:
        super().attach(shop, queue, config)
        self._posts = Posts(shop, config)
        self.clock = Clock(shop, lambda: config.settings.schedules, self._wake)
        self._reminders: Lanes[int] = Lanes(self._remind)
        self.posting, self.settle = self._posts.chats, self._posts.settle
        tool = Tool(
            name="schedule",
            description=_DESCRIPTION,
            parameters=_PARAMETERS,
            call=self._call,
            read_only=False,
            guard=_needs_approval,
        )
        self._offer = Offer((tool,))
        self._may_have_left_some = asyncio.Event()  # an earlier process, or one that has died
        shop.db.news.on(MISSED, self._may_have_left_some.set)
        queue.jobs = self

    @cached_property
    def _runner(self) -> Runner:
        from hub.schedules.running import Runner

        return Runner(self.shop, self.queue, self.config, self._posts)

    @cached_property
    def _manager(self) -> Manager:
        from hub.schedules.managing import Manager

        return Manager(self.shop, self.queue, self.config, self._wake)

    async def run(self) -> None:
        try:
            await asyncio.gather(forever(self.clock.tick), forever(self._posts.follow), forever(self._resume))
        finally:
            self.clock.close()
            await self._reminders.close()

    def _wake(self, job: Job) -> None:
        (self._reminders.wake if job.task.reminder else self.queue.submit)(job.conversation_id)

    async def _resume(self) -> None:
        self._may_have_left_some.clear()
        for home in await self.shop.db.read(runs.homes_with_reminders, all_chats=not self.shop.links.local_only):
            self._reminders.wake(home)
        await self._may_have_left_some.wait()

    async def _remind(self, conversation_id: int) -> bool:
        if row := await self.shop.db.read(runs.next_reminder, conversation_id):
            await self._runner.remind(await self.shop.db.read(inbox.get, row))
        return row is not None

    async def carry_out(self, here: Conversation, row: Message, *, alone: bool) -> None:
        await self._runner.carry_out(here, row, alone=alone)

    async def ask(self, actor: Actor, request: Request) -> str:
        try:
            return await self._manager.ask(actor, request)
        finally:
            self.clock.ring()

    async def offer(self, scope: Scope) -> Offer:
        """Never to a job or a sub-agent, so jobs cannot breed."""
        return self._offer if scope.turn.can_ask else Offer()

    async def _call(self, context: Context, arguments: Arguments) -> str:
        turn = context.scope.turn
        assert isinstance(turn, Turn)
        action, number = arguments.get("action"), str(arguments.get("job") or 0).lstrip("#")
        if action not in _ACTIONS or not (number.isdecimal() and len(number) < 16):
            raise ToolError(f"Give one of the actions {', '.join(_ACTIONS)}, and a job by its number")
        if not may_schedule(turn.requester.role, self.config.settings, reminder=True):
            raise ToolError("This person's role may not use schedules")
        given = {name: value for name in OPTIONS if (value := arguments.get(name))}  # models fill in every field
        options = {k: ", ".join(map(str, v)) if isinstance(v, list) else str(v) for k, v in given.items()}
        person = await self.shop.db.read(people.get, turn.requester.person_id)
        actor = Actor(person, turn.to.conversation, turn.to.voice, f"call:{secrets.token_hex(8)}", not turn.group)
        try:
            told = await self.ask(actor, Request(action, int(number), "", options))
        except Refusal as refusal:
            raise ToolError(refusal.told(actor.voice)) from None
        if action not in ("remind", "add", "edit"):
            return told
        await turn.record([], text=told)  # in Hubbub's own words, which the model cannot get wrong
        return f"Done. The person has been shown this, so do not repeat it:\n{told}"
