"""The `lark_cli` tool."""

import asyncio
import tempfile
from pathlib import Path

from agent.lark import broker
from agent.lark.grants import Grants, LarkError
from agent.lark.settings import LarkSettings
from agent.mcp.redaction import redacted, spellings
from agent.memory.audiences import audience_of
from agent.tools.base import Arguments, Context, Result, ToolError, tool
from agent.toolset import Diagnosis, Resources

MOST_COMMANDS = 8  # at once; further ones wait


def _needs_approval(context: Context, arguments: Arguments) -> bool:
    """What the CLI itself calls high-risk, and any change once a mail, a document or a page may steer the model."""
    args = [str(each) for each in given] if isinstance(given := arguments.get("args"), list) else []
    if broker.refusal(args):
        return False
    return any(each.partition("=")[0] in ("--yes", "-y") for each in args) or (
        context.scope.tainted and not broker.only_reads(args)
    )


class Tools:
    def __init__(self, resources: Resources, grants: Grants) -> None:
        self._resources, self._grants, self._slots = resources, grants, asyncio.Semaphore(MOST_COMMANDS)
        self.all = (tool(read_only=False, guard=_needs_approval)(self.lark_cli),)

    async def lark_cli(self, context: Context, args: list[str]) -> Result:
        """Run lark-cli for Feishu or Lark, as in ["calendar", "+agenda"] or ["im", "--help"]. There is no shell and no stdin. Name files from /mnt/user-data, as in ./uploads/a.pdf or ./outputs/b.xlsx."""  # noqa: E501
        if problem := broker.refusal(args):
            raise ToolError(problem)
        audience = await self._resources.db.read(audience_of, context.scope.turn.requester, "")
        try:
            async with self._slots:
                token = await self._token(audience.own)
                done = await broker.run(
                    self._resources.home, context.folders.root, context.scope.settings.lark, token, args
                )
        except LarkError as error:
            raise ToolError(f"Lark cannot be used now: {error}") from None
        return Result(redacted(done.text, spellings([token])), failed=done.failed, untrusted=not broker.is_help(args))

    async def _token(self, owners: tuple[str, ...]) -> str:
        for owner in owners:
            if token := await self._grants.token(owner):
                return token
        raise ToolError("This person has not authorised Lark, or that has run out. Ask them to send /lark login")


async def diagnose(home: Path, settings: LarkSettings) -> Diagnosis:
    try:
        with tempfile.TemporaryDirectory() as folder:
            done = await broker.run(home, Path(folder), settings, "none", ["--version"])
    except LarkError as error:
        return Diagnosis(False, str(error), "See docs/lark.md.")
    said = done.stopped or done.output.decode(errors="replace").strip()[:200]
    return Diagnosis(not done.status, said, "See docs/lark.md." * bool(done.status))
