"""Runs the calls of one step."""

import asyncio
import errno
from collections.abc import Sequence
from itertools import groupby

import orjson
import structlog
from pydantic import ValidationError

from agent.prompt import INTERRUPTED
from agent.tokens import clip, estimate
from agent.tools.base import Context, Result, Tool, ToolError
from agent.transcript import Call

log = structlog.get_logger()


def describe(error: OSError) -> str:
    """The cause, without the host's own paths."""
    return "Links are not followed" if error.errno == errno.ELOOP else error.strerror or str(error)


class Toolbox:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self.schemas = [tool.schema for tool in tools]
        self.tokens = estimate(orjson.dumps(self.schemas).decode())

    async def run(self, calls: Sequence[Call], context: Context, *, resumed: bool) -> list[Result]:
        """One result per call. Neighbouring read-only calls run together, and any other runs alone, in order."""
        results: list[Result] = []
        for read_only, group in groupby(calls, self._is_read_only):
            if read_only:
                results += await asyncio.gather(*(asyncio.to_thread(self._call, call, context) for call in group))
            elif resumed:
                results += [Result(INTERRUPTED, failed=True) for _ in group]
            else:
                results += [await asyncio.to_thread(self._call, call, context) for call in group]
        return results

    def _is_read_only(self, call: Call) -> bool:
        return call["name"] not in self._tools or self._tools[call["name"]].read_only

    def _call(self, call: Call, context: Context) -> Result:
        try:
            result = self._invoke(call, context)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            result = Result(f"Error: wrong arguments. {'; '.join(faults)}", failed=True)
        except ToolError as error:
            result = Result(f"Error: {error}", failed=True)
        except OSError as error:
            result = Result(f"Error: {describe(error)}", failed=True)
        except Exception as error:  # a faulty tool must not end the turn
            log.exception("tool failed", tool=call["name"])
            result = Result(f"Error: the tool failed with {type(error).__name__}", failed=True)
        # A file's name need not be valid Unicode, but a stored row must be.
        text = clip(result.text, context.output_tokens).encode(errors="replace").decode()
        return Result(text or "(nothing)", result.effects, result.failed)

    def _invoke(self, call: Call, context: Context) -> Result:
        if (tool := self._tools.get(call["name"])) is None:
            raise ToolError(f"There is no such tool. There are: {', '.join(self._tools)}")
        if call.get("unparsable"):
            raise ToolError("The arguments were not a whole JSON object. If they were cut off, send less at a time")
        result = tool.function(context, **dict(tool.arguments.model_validate(call["args"])))
        return Result(result) if isinstance(result, str) else result
