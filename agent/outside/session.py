"""Our end of the Agent Client Protocol: one thread's session with one agent."""

import asyncio
import io
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

from agent.contract import Turn
from agent.folders import AREAS, MOUNT
from agent.mcp.config import SHORTEST_SECRET
from agent.mcp.redaction import redacted, spellings
from agent.outside.notices import Trouble, later
from agent.outside.process import GRACE_SECONDS, running
from agent.outside.settings import OutsideAgent

START_SECONDS = 120  # npx may have to download it
FRAME_SECONDS = 0.05
MOST_CHARACTERS = 1_000_000
_SIGN_IN = -32000
_CREDENTIAL = re.compile(r"(?i)(key|token|secret|password|_pat|auth|credentials?|cookie)=|://[^/]*@")  # in NAME=value
_FILES = "[People's files are in {root}/uploads. Files that you put in {root}/outputs are sent to them.]"


@dataclass(eq=False)
class Request:
    """For permission. The agent waits for the answer."""

    action: dict[str, Any]
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    allowed: asyncio.Future[bool | None] = field(default_factory=asyncio.Future)  # None if the task was cancelled


@asynccontextmanager
async def opened(name: str, agent: OutsideAgent, root: Path) -> AsyncIterator[Session]:
    # Not the workspace: sandboxed code could leave settings there that make the agent run commands.
    own = root / "outside" / name
    for folder in (root, own, *(root / area for area in AREAS)):
        await asyncio.to_thread(folder.mkdir, 0o700, parents=True, exist_ok=True)
    cwd = Path(agent.cwd or own)
    async with running(agent, cwd) as streams:
        session = Session(name, agent, root, streams)
        try:
            await session.start(cwd)
            yield session
        finally:
            await session.close()


class Session:
    """Also the protocol's client, which offers the agent neither files nor terminals."""

    def __init__(
        self, name: str, agent: OutsideAgent, root: Path, streams: tuple[asyncio.StreamWriter, asyncio.StreamReader]
    ) -> None:
        self._name, self.agent, self._root, self._output = name, agent, str(root), streams[1]
        env = {name: value.get_secret_value() for name, value in agent.env.items() if len(value) >= SHORTEST_SECRET}
        self._secrets = spellings(value for name, value in env.items() if _CREDENTIAL.search(f"{name}={value}"))
        self._connection = acp.connect_to_agent(cast(acp.Client, self), *streams)
        self._task: asyncio.Task[acp.PromptResponse] | None = None
        self._stirred = asyncio.Event()
        self._text, self._doing = io.StringIO(), ""
        self._plan: list[schema.PlanEntry] = []
        self._calls: dict[str, dict[str, Any]] = {}
        self._requests: list[Request] = []
        # Where it backs a named agent: the last row of the transcript that was read for it, and what it has yet to get.
        self.heard_through, self.owes_answer = 0, False
        self.untold: list[str] = []

    def alive(self) -> bool:
        return not self._output.at_eof()

    @property
    def request(self) -> Request | None:
        return next((each for each in self._requests if not each.allowed.done()), None)

    @property
    def stop_reason(self) -> str:
        return self._task.result().stop_reason if self._task and self._task.done() else ""

    def _trouble(self, message: str, **values: object) -> Trouble:
        return Trouble(message, name=self._name, **values)

    @contextmanager
    def _plainly(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise self._trouble(later("{name} was silent for too long, and was stopped.")) from None
        except ConnectionError:
            raise self._trouble(later("{name} ended unexpectedly. Hubbub's log has its last output.")) from None
        except acp.RequestError as error:
            if error.code == _SIGN_IN:
                message = later("{name} is not signed in. Sign in with its own command, as Hubbub's user.")
                raise self._trouble(message) from None
            reason = self._public(f"{error} {error.data or ''}")[:300]
            raise self._trouble(later("{name} failed: {reason}"), reason=reason) from None

    def _public(self, text: str) -> str:
        """Without its keys, or the start of one that is still being written, and with paths as our agent has them."""
        text = str(redacted(text.strip(), self._secrets)).replace(self._root, MOUNT)
        starts = (secret[:size] for secret in self._secrets for size in range(len(secret), SHORTEST_SECRET - 1, -1))
        return text.removesuffix(next(filter(text.endswith, starts), ""))

    async def start(self, cwd: Path) -> None:
        with self._plainly():
            async with asyncio.timeout(START_SECONDS):
                if (await self._connection.initialize(acp.PROTOCOL_VERSION)).protocol_version != acp.PROTOCOL_VERSION:
                    raise self._trouble(later("{name} speaks another version of the Agent Client Protocol."))
                self._id = (await self._connection.new_session(str(cwd))).session_id

    async def close(self) -> None:
        await self.cancel()
        if self._task:
            self._task.cancel()
        with suppress(ConnectionError, TimeoutError):
            await asyncio.wait_for(self._connection.close(), GRACE_SECONDS)

    async def cancel(self) -> bool:
        """End the task in hand, if there is one. False if the agent goes on with it."""
        if self._task and not self._task.done():
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS):
                    await self._connection.cancel(self._id)
                    while request := self.request:
                        request.allowed.set_result(None)
                    await asyncio.wait([self._task])
        return not self._task or self._task.done()

    async def begin(self, task: str) -> None:
        if not await self.cancel():
            raise self._trouble(later("{name} would not leave its earlier task, and was stopped. Please ask again."))
        parts = [*([] if self._task else [_FILES.format(root=self._root)]), task.replace(MOUNT, self._root)]
        self._text, self._doing, self._plan, self._calls = io.StringIO(), "", [], {}
        prompt: list[Any] = [schema.TextContentBlock(type="text", text="\n\n".join(parts))]
        self._task = asyncio.create_task(self._connection.prompt(session_id=self._id, prompt=prompt))
        self._task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[acp.PromptResponse]) -> None:
        self._stirred.set()
        if not task.cancelled():
            task.exception()  # nobody may be following

    async def follow(self, turn: Turn, silence: float) -> str:
        """Show its progress until it ends or needs a person's permission, and return what it wrote meanwhile."""
        assert self._task
        with self._plainly():
            while not self._task.done():
                self._stirred.clear()
                while (request := self.request) and not turn.can_ask:
                    request.allowed.set_result(False)
                if request:
                    break
                turn.show(self._public(self._text.getvalue()))
                if self._plan:
                    done = sum(step.status == "completed" for step in self._plan)
                    turn.plan([self._public(step.content) for step in self._plan], done)
                if self._doing or not self._text.tell():
                    turn.working([f"{self._name}: {self._doing}" if self._doing else self._name])
                await asyncio.wait([self._task], timeout=FRAME_SECONDS)
                await asyncio.wait_for(self._stirred.wait(), silence)
            else:
                self._task.result()
        text, self._text = self._text.getvalue(), io.StringIO()
        return self._public(text)

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                if (room := MOST_CHARACTERS - self._text.tell()) > 0:
                    text = f"\n\n{text}" if self._doing else text
                    self._text.write(text if len(text) < room else f"{text[:room]}\n\n[The rest was cut.]")
                self._doing = ""
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._doing = self._described(update).get("title", "…")
            case schema.AgentPlanUpdate(entries=steps):
                self._plan = steps[:20]
        self._stirred.set()

    def _described(self, call: schema.ToolCallStart | schema.ToolCallUpdate) -> dict[str, Any]:
        """Each message about a call holds only what has changed."""
        known = self._calls.pop(call.tool_call_id, {})
        new = call.model_dump(mode="json", include={"title", "raw_input", "locations", "content"}, exclude_none=True)
        known |= redacted(new, self._secrets)
        if call.status not in ("completed", "failed"):
            self._calls[call.tool_call_id] = known
        return known

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: object
    ) -> acp.RequestPermissionResponse:
        """Never "always": an approval is for the one action that was shown."""
        offered = {option.kind: option.option_id for option in options}
        allowed: bool | None = "allow_once" in offered
        if allowed and not self.agent.auto_approve:
            action = {key: value for key, value in self._described(tool_call).items() if value}
            self._requests.append(request := Request(action))
            self._stirred.set()
            try:
                allowed = await request.allowed
            finally:
                self._requests.remove(request)
        if allowed is None or (choice := offered.get("allow_once" if allowed else "reject_once")) is None:
            return acp.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return acp.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=choice))
