"""Turns the request for a run into a message."""

from dataclasses import replace
from uuid import UUID

from hub.api.langgraph import state
from hub.api.langgraph.assistants import LEAD, agent_of
from hub.api.langgraph.state import Json
from hub.api.langgraph.threads import new_chat
from hub.api.langgraph.types import Command, NewRun, Options
from hub.api.openai.attending import Attended, in_throw_away
from hub.api.openai.wire import upload_images
from hub.api.types.chat import NewMessage, NewThread
from hub.services import chat
from hub.services.core import Actor, Hub, Problem
from storage import direct_history, langgraph
from storage.direct import Chat

_VERDICTS = {True: "approve", "approve": "approve", False: "deny", "deny": "deny"}
_SHOWN_AGAIN = {"assistant_id", "metadata", "multitask_strategy", "stream_mode"}


def _mode(options: Options) -> str:
    if options.mode:
        return "standard" if options.mode == "thinking" else options.mode
    if options.is_plan_mode:
        return "ultra" if options.subagent_enabled else "pro"
    if options.subagent_enabled is False:
        return "flash"  # the one without sub-agents
    return "" if options.is_plan_mode is options.subagent_enabled is None else "standard"


def _choices(hub: Hub, actor: Actor, new: NewRun) -> Json:
    options = new.options
    if options.agent_name and new.assistant_id not in (LEAD, options.agent_name):
        raise Problem(422, "agent_name and assistant_id name different agents.")
    thinks = options.thinking_enabled or options.mode == "thinking"
    think = "off" if options.thinking_enabled is False else options.reasoning_effort or ("medium" if thinks else "")
    agent = agent_of(hub, actor, options.agent_name or new.assistant_id)
    wanted = {"agent": agent, "model": options.model_name, "mode": _mode(options), "think": think}
    return {key: name for key, name in wanted.items() if name}


def _reply(command: Command, interrupts: list[Json]) -> str:
    """What a person would send in a chat."""
    waiting, given = {each["id"]: each["value"] for each in interrupts}, command.resume
    if not waiting:
        raise Problem(409, "command.resume: nothing is waiting for an answer.")
    answers = given if isinstance(given, dict) else dict.fromkeys(waiting, given)
    if len(answers) != 1 or answers.keys() - waiting:
        raise Problem(422, "command.resume: answer one of these by its id: {ids}.", ids=", ".join(waiting))
    [(number, answer)] = answers.items()
    if waiting[number]["type"] == "approval":
        if answer not in _VERDICTS:
            raise Problem(422, 'command.resume: an approval takes true, false, "approve" or "deny".')
        return f"/{_VERDICTS[answer]} {number}"
    if not isinstance(answer, str):
        raise Problem(422, "command.resume: a question takes text.")
    options = waiting[number]["options"]
    return f"/answer {number} {options.index(answer) + 1}" if answer in options else answer


async def _make_way(hub: Hub, actor: Actor, here: Chat, strategy: str, choices: Json) -> None:
    while busy := await hub.db.read(direct_history.unfinished, here.conversation_id):
        if strategy == "reject":
            raise Problem(409, "The thread is busy, and multitask_strategy is reject.")
        if strategy == "enqueue":
            if choices.items() <= (await chat.current_choices(hub, actor, here)).items():
                return
            raise Problem(409, "The thread is busy. Its agent, model, mode and thinking can change once it is idle.")
        await chat.stop(hub, actor, here.uuid, busy)


async def _begin(hub: Hub, actor: Actor, here: Chat, new: NewRun) -> Attended:
    choices, limit = _choices(hub, actor, new), new.config.recursion_limit
    if limit is not None and limit < (ours := 2 * hub.config.settings.agent.max_steps):
        raise Problem(422, "config.recursion_limit: it cannot be below {ours}, twice agent.max_steps.", ours=ours)
    if str(new.options.thread_id or here.uuid) != here.uuid:
        raise Problem(422, "configurable.thread_id names another thread.")
    for key, name in choices.items():
        if key != "agent" and name not in chat.options(hub, actor, key):
            raise Problem(422, "You cannot choose {name} as {key}.", name=name[:80], key=key)
    message = NewMessage(choices=choices)
    if new.input:
        [said] = new.input.messages
        message.text, message.key = said.text, said.id
        message.files = await upload_images(hub, actor, here.uuid, [said])
    elif new.command:
        message.text = _reply(new.command, await hub.db.read(state.open_interrupts, here))
    run_id = chat.run_id_for(message.key)

    async def prepare() -> None:
        await _make_way(hub, actor, here, new.multitask_strategy, choices)
        await hub.db.write_unsynced(langgraph.add_run, here, run_id, new.model_dump(include=_SHOWN_AGAIN))

    await chat.accept(hub, actor, here, run_id, message, prepare=prepare)  # which syncs both, and makes it a run
    return Attended(hub, actor, here, run_id, stops=new.on_disconnect == "cancel")


async def start(hub: Hub, actor: Actor, thread_id: UUID | None, new: NewRun) -> Attended:
    if thread_id and new.on_completion == "delete":
        raise Problem(422, "on_completion: only a run without a thread can be deleted.")
    if thread_id and new.if_not_exists == "reject":
        return await _begin(hub, actor, await chat.own_chat(hub, actor, thread_id), new)
    if thread_id or new.on_completion == "keep":
        return await _begin(hub, actor, await new_chat(hub, actor, NewThread(id=thread_id), or_existing=True), new)
    return replace(await in_throw_away(hub, actor, lambda here: _begin(hub, actor, here, new)), discards=True)
