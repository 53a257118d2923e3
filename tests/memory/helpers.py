import re

from tests.harness import reply, until
from tests.simulators.model import Answer

GROUP = {"group": True}


async def request(platform, model, chat, text, user=None, **options):
    """Say something, and return all that the model was sent for it."""
    await reply(platform, chat, text, user, **options)
    return str(next(call for call in reversed(model.calls) if call.is_turn).body["messages"])


async def use(platform, model, chat, tool, user=None, *, group=False, saying="go on", **arguments):
    """Have the agent call a tool, and return the result that it reads."""
    before = model.script
    answers = [Answer(tool=(tool, arguments)), Answer("Done.")]
    model.script = lambda call: answers.pop(0) if call.is_turn else before(call)  # a background pass may come between
    await reply(platform, chat, saying, user, group=group)
    model.script = before
    return next(call for call in reversed(model.calls) if call.is_turn).results[-1]


async def read_by(hub, job):
    """Wait until a background job has read every thread."""
    unread = """SELECT 1 FROM transcript t JOIN threads h ON h.id = t.thread_id AND h.parent_turn_id IS NULL
        WHERE t.id > coalesce((SELECT last_row FROM memory_cursors WHERE thread_id = h.id AND job = ?), 0)"""
    await until(lambda: not hub.rows(unread, job))


async def link(telegram, slack, first="1", second="5"):
    offer = await reply(telegram, first, "/connect")
    question = await reply(slack, second, re.search(r"!connect [\w-]+", offer)[0])
    confirmation = re.search(r"connect confirm \d+", question)[0]
    await reply(slack, second, f"!{confirmation}")
    await telegram.wait_for(first, "sent your code")
    await reply(telegram, first, f"/{confirmation}")
    await slack.wait_for(second, "Your accounts are linked")


def extracts(model, answer):
    """Answer the background pass with `answer(material)`, and turns as usual."""
    model.script = lambda call: (
        model.acknowledge(call) if call.is_turn else Answer(tool=("report", answer(call.text("user"))))
    )


def passes(model):
    return [call.text("user") for call in model.calls if not call.is_turn]
