"""/remind and /schedule."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from agent.toolset import Toolset
from commands.registry import Context, command
from commands.voice import Refusal, Voice, later
from storage.conversations import Conversation
from storage.people import Person

LONGEST_REQUEST = 50_000  # characters, with every option
OPTIONS = ("when", "text", "to", "feeds", "chats", "tools", "zone", "late", "skip", "language", "thread")
ON_ONE_JOB = ("show", "edit", "pause", "resume", "run", "preview", "history", "delete", "hand", "take")
_SPELLINGS = {"ls": "list", "cancel": "delete", "remove": "delete", "rm": "delete", "stop": "pause", "give": "hand"}
_SPELLINGS |= {"列表": "list", "查看": "show", "修改": "edit", "暂停": "pause", "恢复": "resume", "运行": "run"}
_SPELLINGS |= {"预览": "preview", "历史": "history", "删除": "delete", "取消": "delete", "转交": "hand", "接手": "take"}
_ALIASES = {"feed": "feeds", "chat": "chats", "tool": "tools", "tz": "zone", "timezone": "zone", "lang": "language"}
# Phones turn two hyphens into a dash. Anything that is not one of our names stays part of the text.
_OPTION = re.compile(rf"(?<!\S)(?:--|—|–)({'|'.join([*OPTIONS, *_ALIASES])})(?:=|\s+|$)", re.IGNORECASE)
_QUOTED = re.compile(r'^["“]([^"“”]*)["”]$')
_USAGE = later(
    "Make a job with {p}remind in 10m stretch, or {p}schedule every weekday at 9am sum up the news. "
    "Options go last: `--to`, `--feeds`, `--chats`, `--zone`, `--language`, `--skip`, `--late`, `--thread same` "
    "and `--tools`.\nManage one with {p}schedule, then show, edit, pause, resume, run, preview, history, delete, "
    "hand or take, then its number."
)


class Actor(NamedTuple):
    person: Person
    here: Conversation
    voice: Voice
    occasion: str  # the same if this request is handled twice
    private: bool  # nobody else sees the answer
    everywhere: bool = False  # the server's owner, who sees every workspace


class Request(NamedTuple):
    action: str  # add, remind, list, all, or one of ON_ONE_JOB
    number: int
    words: str  # a time and then a text; or whom a job is handed to
    options: Mapping[str, str]


class Scheduler(Toolset):
    async def ask(self, actor: Actor, request: Request) -> str:
        """Carry it out and say what came of it. Raises a Refusal."""
        raise NotImplementedError


def read_request(text: str, making: str) -> Request:
    if len(text) > LONGEST_REQUEST:
        raise Refusal(later("This may have at most {count} characters."), count=LONGEST_REQUEST)
    words, *rest = _OPTION.split(text)
    options: dict[str, str] = {}
    for name, value in zip(rest[::2], rest[1::2], strict=True):
        name = _ALIASES.get(name.lower(), name.lower())
        options[name] = ", ".join(filter(None, (options.get(name), _QUOTED.sub(r"\1", value.strip()))))
    verb, after = [*words.split(None, 1), "", ""][:2]
    verb = _SPELLINGS.get(verb.lower(), verb.lower())
    if verb in ("", "list", "all") and not options and after.strip().lower() in ("", "all"):
        return Request("all" if "all" in (verb, after.strip().lower()) else "list", 0, "", {})
    if verb not in ON_ONE_JOB or re.match(r"(?!now |over )[^\s\d#]+\s+[^\s\d#]", after):  # "take out the bins"
        return Request(making, 0, after.strip() if verb == "add" else words.strip(), options)
    found = re.fullmatch(r"(?:now |over )?#?(\d{1,15})(?:\s+(.*))?", after.strip(), re.DOTALL | re.IGNORECASE)
    if not found:
        raise Refusal(
            later("Which job? Add its number, as in {p}schedule {verb} 3. {p}schedule lists them."), verb=verb
        )
    if verb not in ("edit", "hand") and (options or (found[2] or "now").lower() != "now"):
        raise Refusal(later("Nothing was done: give one number and no more, as in {p}schedule {verb} 3."), verb=verb)
    return Request(verb, int(found[1]), found[2] or "", options)


@command("remind", later("when text"), personal=True)
async def remind(ctx: Context, text: str) -> str:
    """Send a reminder, once or regularly"""
    return await _ask(ctx, text, "remind")


@command("schedule", later("[when task | help]"), personal=True)
async def schedule(ctx: Context, text: str) -> str:
    """Give the agent a task for later, or list your jobs"""
    return await _ask(ctx, text, "add")


async def _ask(ctx: Context, text: str, making: str) -> str:
    if text.lower() in ("help", "?", "帮助"):
        return ctx.voice.say(_USAGE)
    actor = Actor(
        ctx.person._replace(name=ctx.name or ctx.person.name),
        ctx.conversation,
        ctx.voice,
        f"inbox:{ctx.inbox_id}",
        ctx.private,
        ctx.owner,
    )
    told = await ctx.hub.toolset(Scheduler).ask(actor, read_request(text, making))
    return told if text else f"{told}\n\n{ctx.voice.say(_USAGE)}"
