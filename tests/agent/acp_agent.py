"""A real agent on the protocol's SDK. The last line of a task says what to do, and it logs what it hears."""

import asyncio
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pydantic

pydantic.BaseModel.model_config["defer_build"] = (
    True  # the SDK has hundreds of models, and starts in a third of the time
)

import acp  # noqa: E402
from acp import schema  # noqa: E402


def note(**facts):
    with Path(os.environ["DIARY"]).open("a") as diary:
        diary.write(json.dumps(facts) + "\n")


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        if "SIGNED_OUT" in os.environ:
            raise acp.RequestError.auth_required()
        note(pid=os.getpid(), cwd=cwd, env=dict(os.environ))
        return acp.NewSessionResponse(session_id="s")

    async def cancel(self, **_):
        note(cancelled=True)
        self.go_on.set()

    async def say(self, text):
        chunk = schema.TextContentBlock(type="text", text=text)
        await self.client.session_update(
            "s", schema.AgentMessageChunk(session_update="agent_message_chunk", content=chunk)
        )

    async def start(self, title):
        call = schema.ToolCallStart(
            session_update="tool_call", tool_call_id=title, title=title, raw_input={"run": title}
        )
        await self.client.session_update("s", call)

    async def may(self, title):
        await self.start(title)
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds]
        answer = await self.client.request_permission(
            session_id="s", tool_call=schema.ToolCallUpdate(tool_call_id=title), options=options
        )
        note(verdict=(verdict := getattr(answer.outcome, "option_id", "cancelled")))
        return f"{title}={verdict}"

    async def prompt(self, prompt, **_):
        note(task=(task := prompt[0].text))
        self.go_on = asyncio.Event()
        if found := re.search(r"put in (\S+)", task):
            self.outputs = Path(found[1])
        match task.splitlines()[-1].split():
            case ["ask", *titles]:
                await self.say("I need permission.")
                await self.say(" ".join(await asyncio.gather(*map(self.may, titles))))
            case ["write"]:
                (self.outputs / "result.txt").write_text("42")
                await self.say(f"Wrote {self.outputs}/result.txt")
            case ["work"]:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)  # and so does the child
                note(child=subprocess.Popen(["sleep", "600"]).pid)
                await self.say("Looking around.")
                await self.start("Compiling")
                await self.go_on.wait()
                return acp.PromptResponse(stop_reason="cancelled")
            case ["crash"]:
                os._exit(3)
            case ["fail"]:
                raise acp.RequestError(-32603, f"bad key {os.environ['OWN_KEY']}")
            case ["blab"]:
                for piece in ("My key is ", (key := os.environ["OWN_KEY"])[:8], key[8:], "."):
                    await self.say(piece)
                    await asyncio.sleep(0.1)
                await self.may(f"curl -u {key}")
            case ["paste"]:
                print("npm warn this line is not JSON", flush=True)
                await self.say("x" * 200_000 + " end")
            case words:
                await self.say(f"Heard {' '.join(words)}")
        return acp.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
