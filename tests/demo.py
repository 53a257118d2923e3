"""`make demo`: the real service in a temporary home, between simulated platforms and a scripted model."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import HUBBUB, Installation, reply, until
from tests.simulators.model import Answer, Model
from tests.simulators.slack import Slack
from tests.simulators.telegram import Telegram

PEOPLE = {"101": "Ada", "102": "Lin", "103": "Grace", "104": "Omar", "105": "Noor"}
STRANGER, BLOCKER = "105", "104"
LABEL = "\n\n*Simulated: a script wrote this, not a model.*"
CHECKLIST = "# Release checklist\n\n- [ ] Freeze the branch\n- [ ] Run the migration on staging\n- [ ] Tag 2.4\n"
# The steps of a turn, by a word in the message that starts it.
SCRIPTS = {
    "checklist": [
        Answer(tool=("write_file", {"path": "/mnt/user-data/outputs/checklist.md", "content": CHECKLIST})),
        Answer(tool=("present_files", {"paths": ["/mnt/user-data/outputs/checklist.md"]})),
        "Here is the checklist for **2.4**. The migration is the only step that cannot be undone.",
    ],
    "compare": [
        "| | SQLite | PostgreSQL |\n|---|---|---|\n| Set-up | None | A server |\n| Writers | One | Many |\n\n"
        "Start with **SQLite**, and move when one machine is no longer enough."
    ],
    "backup": ["Copy it while it runs:\n\n```sh\nsqlite3 app.db '.backup nightly.db'\n```"],
    "周报": ["本周完成：\n\n1. 登录页改版\n2. 修复导出超时\n\n下周计划：发布 2.4。"],
    "stand-up": ["**Stand-up**\n\n- Ada: release checklist\n- Grace: database choice\n- Lin: weekly report"],
    "invoice": ["The invoice is due on the 15th."],
}
OTHERWISE = ["I only know a few lines. Ask me for a **checklist**, to **compare** databases, or about a **backup**."]


def script(call):
    if not call.is_turn:
        return Model().acknowledge(call)
    messages = call.body["messages"]
    asked = max(place for place, message in enumerate(messages) if message["role"] == "user")
    steps = next((steps for word, steps in SCRIPTS.items() if word in str(messages[asked]).lower()), OTHERWISE)
    step = steps[min(sum(message["role"] == "tool" for message in messages[asked:]), len(steps) - 1)]
    return Answer(step + LABEL) if isinstance(step, str) else step


def named(user):
    return f"{PEOPLE[user]} (simulated)"


class NamedTelegram(Telegram):
    @staticmethod
    def _person(user):
        return {**Telegram._person(user), "first_name": named(user)}


async def blocked(method, params):
    if method.startswith("send") and str(params.get("chat_id")) == BLOCKER:
        return 403, "Forbidden: bot was blocked by the user (simulated)", None
    return None


async def make_traffic(hub, telegram, slack):
    for platform, chat, user, text in (
        (telegram, "101", "101", "Write a checklist for the 2.4 release"),
        (telegram, "102", "102", "帮我写一份周报"),
        (slack, "103", "103", "!help"),
        (slack, "900", "103", "Compare SQLite and PostgreSQL for a team of ten"),
        (slack, "103", "103", "How do I take a backup of SQLite?"),
        (telegram, "101", "101", "/memory add Releases go out on Thursdays"),
        (telegram, "101", "101", "/schedule every weekday at 9am write the stand-up notes"),
        (telegram, "101", "101", "/schedule run 1"),
        (telegram, STRANGER, STRANGER, "Hello, may I join?"),
    ):
        await reply(platform, chat, text, user, group=chat != user)
        await hub.idle()
    await telegram.wait_for("101", "Stand-up")
    await telegram.say(BLOCKER, BLOCKER, "When is the invoice due?")
    await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE state = 'dead'"))


async def demo(home):
    model, telegram, slack = Model(), NamedTelegram(name="simulated-telegram"), Slack(name="simulated-slack")
    model.script, telegram.intercept = script, blocked
    async with AsyncExitStack() as stack:
        for simulator in (model, telegram, slack):
            await simulator.start()
            stack.push_async_callback(simulator.stop)
        slack.room("900", "simulated-engineering", ["103"])
        slack.people["103"]["profile"] = {"display_name": named("103")}
        hub = Installation(home, model, [telegram, slack], logging={"level": "error"})
        hub.config["models"][0]["name"] = "simulated-model"
        hub.config["channels"][telegram.name]["allowed_users"] = [user for user in PEOPLE if user != STRANGER]
        hub.config["channels"][slack.name]["allowed_users"] = ["U103"]
        hub.save()
        service = await asyncio.create_subprocess_exec(
            HUBBUB, "serve", env=hub.env, stdout=asyncio.subprocess.PIPE, start_new_session=True
        )
        stack.push_async_callback(service.wait)
        stack.callback(lambda: service.returncode is None and service.kill())
        if not (running := await service.stdout.readline()):
            sys.exit("The service did not start.")
        await hub.connected()
        await make_traffic(hub, telegram, slack)
        model.think, model.talk = 0.3, 1  # slow enough to watch
        print(f"The simulated traffic is in. For the terminal workbench: HUBBUB_HOME={home} {HUBBUB} tui")
        print(running.decode(), end="", flush=True)
        async for line in service.stdout:
            if b"one-time code" not in line:  # nobody can type into a simulated chat
                print(line.decode(), end="", flush=True)


async def main():
    print("SIMULATED DEMO. Hubbub is real. Telegram, Slack, the people and the model are simulated on this machine.")
    print("One delivery will fail on purpose. Ctrl-C ends the demo and deletes its data.", flush=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, asyncio.current_task().cancel)
    with TemporaryDirectory(prefix="hubbub-demo-") as home, suppress(asyncio.CancelledError):
        await demo(Path(home))


if __name__ == "__main__":
    asyncio.run(main())
