"""The tools that one step offers, and the running of its calls."""

import asyncio
import errno
import secrets
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import groupby

import orjson
import structlog
from pydantic import ValidationError

from agent import prompt
from agent.folders import MOUNT, TIDYING
from agent.hooks import ToolCall, through
from agent.settings import Policy
from agent.tokens import estimate, head
from agent.tools.base import Approval, Context, Result, Tool, ToolError, as_meant
from agent.transcript import APPROVED_TOOLS, Call
from skills.allowed import is_within

log = structlog.get_logger()
CALLS_AT_ONCE = 16
COMMANDS = "commands"  # a mark: for each loaded skill that allows only part of bash, its patterns
_NOTE_TOKENS = 80


def describe(error: OSError) -> str:
    """The cause, without the host's own paths."""
    return "Links are not followed" if error.errno == errno.ELOOP else error.strerror or str(error)


def rule_for(rules: dict[str, Policy], name: str) -> Policy | None:
    """An exact name wins, and then the first pattern that matches."""
    return rules.get(name) or next((rule for pattern, rule in rules.items() if fnmatchcase(name, pattern)), None)


@lru_cache(64)
def toolbox(tools: tuple[Tool, ...], rules: tuple[tuple[str, Policy], ...]) -> Toolbox:
    return Toolbox(tools, dict(rules))


class Toolbox:
    def __init__(self, tools: Sequence[Tool], rules: dict[str, Policy]) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            if (policy := rule_for(rules, tool.name) or tool.policy) != "deny":
                self._tools.setdefault(tool.name, replace(tool, policy=policy))
        self.schemas = [tool.schema for tool in self._tools.values()]
        self.tokens = estimate(orjson.dumps(self.schemas).decode())

    def may_write(self, call: Call) -> bool:
        return call["name"] in self._tools and not self._tools[call["name"]].read_only

    async def run(self, calls: Sequence[Call], context: Context, *, resumed: bool) -> list[Result]:
        """One result per call. Neighbours that may run together do, and any other runs alone, in order."""
        results: list[Result] = []
        slots = asyncio.Semaphore(CALLS_AT_ONCE)

        async def one(call: Call) -> Result:
            # A tool that is not offered now, such as a server's that is still connecting, may have run before.
            if resumed and (self.may_write(call) or call["name"] not in self._tools):
                return Result(prompt.INTERRUPTED, failed=True)
            # What comes after a call that is held may depend on it.
            if self.may_write(call) and any(isinstance(e, Approval) for result in results for e in result.effects):
                return Result(prompt.AWAITING_APPROVAL, [Approval()])
            async with slots:
                return await _fitted(await self._call(call, context), context)

        for _, group in groupby(calls, lambda call: self._runs_alone(call) and call["id"]):
            results += await asyncio.gather(*map(one, group))
        return results

    def _runs_alone(self, call: Call) -> bool:
        return self.may_write(call) and not self._tools[call["name"]].parallel

    async def _call(self, call: Call, context: Context) -> Result:
        try:
            return await self._invoke(call, context)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            return Result(f"Error: wrong arguments. {'; '.join(faults)}", failed=True)
        except ToolError as error:
            return Result(f"Error: {error}", failed=True)
        except OSError as error:
            return Result(f"Error: {describe(error) or type(error).__name__}", failed=True)
        except Exception as error:  # a faulty tool must not end the turn
            log.exception("tool failed", tool=call["name"])
            return Result(f"Error: the tool failed with {type(error).__name__}", failed=True)

    async def _invoke(self, call: Call, context: Context) -> Result:
        if (tool := self._tools.get(call["name"])) is None:
            raise ToolError(f"There is no such tool here. There are: {', '.join(self._tools)}")
        if call.get("unparsable"):
            raise ToolError("The arguments were not a whole JSON object. If they were cut off, send less at a time")
        arguments = as_meant(tool.parameters, call["args"])  # first, so that guards and hooks see what will run
        if tool.name == "bash":
            await _check_command(str(arguments.get("command")), context)
        if not call.get("approved") and (tool.policy == "ask" or (tool.guard and tool.guard(context, arguments))):
            if context.scope.turn.can_ask:
                return Result(prompt.AWAITING_APPROVAL, [Approval()])
            if tool.name not in context.scope.marks(APPROVED_TOOLS):
                raise ToolError("This call needs a person's approval, which cannot be asked for here. Report that")

        async def run(passed: ToolCall) -> Result:
            result = await tool.call(passed.context, passed.arguments)
            return Result(result) if isinstance(result, str) else result

        return await through(context.hooks, ToolCall(tool.name, arguments, context), run)


async def _check_command(command: str, context: Context) -> None:
    for patterns in context.scope.marks(COMMANDS):
        if not is_within(patterns, command):
            allowed = ", ".join(patterns.splitlines())
            raise ToolError(f"The loaded skill allows only cd, {allowed}; and no substitutions, comments or heredocs")
    if not is_within(TIDYING, command):
        await asyncio.to_thread(context.folders.require_room)


async def _fitted(result: Result, context: Context) -> Result:
    """A result that is too long goes to a file, and its head and tail are shown."""
    # A file's name need not be valid Unicode, but a stored row must be.
    data = result.text.encode(errors="replace")
    text = data.decode() or "(nothing)"
    if estimate(text) > context.output_tokens and not result.whole:
        room = (context.output_tokens - _NOTE_TOKENS) // 2
        first, last = head(text, room), head(text[: -3 * room - 1 : -1], room)[::-1]
        path = f"{MOUNT}/workspace/.results/{secrets.token_hex(4)}.txt"
        try:
            await asyncio.to_thread(context.folders.write, path, data)
            where = f"the whole output is in {path}"
        except OSError as error:
            where = f"the rest could not be saved: {describe(error)}"
        text = f"{first}\n[{len(text) - len(first) - len(last)} characters were cut here; {where}]\n{last}"
    return replace(result, text=f"{prompt.UNTRUSTED}\n{text}" if result.untrusted else text)
