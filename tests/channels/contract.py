"""What every channel must do. A platform's test module subclasses `ChannelContract` and supplies its simulator."""

import asyncio
import random
import re
import signal
from dataclasses import replace

import pytest
from blockbuster import blockbuster_ctx
from pydantic import TypeAdapter

from channels.messages import Inbound
from channels.teams import Directory, Whispering
from commands import dispatch  # noqa: F401 - declares the commands
from commands.registry import COMMANDS
from hub.cli.checks import check_channel
from hub.config.schema import adapter
from hub.links import Link
from tests.harness import no_previews, reply, until
from tests.simulators.model import Answer
from tests.simulators.proxy import Proxy

CHAT = USER = "71"


async def doctor(hub, name):
    """What `hubbub doctor` says of one channel, without the seconds that a new process takes."""
    settings = adapter(hub.config["channels"][name].get("platform", name)).settings_model
    findings = await check_channel(name, settings(**{"platform": name, **hub.config["channels"][name]}))
    return "\n".join(f"{'✓' if each.ok else '✗'} {each.text} {each.fix}" for each in findings)


class ChannelContract:
    """Subclasses define a `platform` fixture, and override what differs on their platform."""

    groups = True
    files = True
    buttons = True
    bursts = True  # the platform takes a run of quick replies without Hubbub's pacing
    replays = True  # messages sent while Hubbub is down arrive afterwards
    secrets = ("bot_token",)  # keys of the channel's settings

    def wrong_credentials(self, platform):
        return {self.secrets[0]: platform.settings()[self.secrets[0]][:-3] + "bad"}

    async def send_file(self, platform, name, data):
        await platform.say(CHAT, USER, "", file=(name, data))

    async def press(self, platform, label):
        await platform.press(CHAT, USER, label)

    def limit_rate(self, platform):
        """Make the platform refuse the next send as too fast, with a wait of about a second."""
        raise NotImplementedError

    async def ask(self, platform, number, chat=CHAT, **options):
        event = await platform.say(chat, USER, f"ref{number}x", **options)
        await platform.wait_for(chat, f"ack{number}x")
        return event

    async def test_a_message_is_answered_with_its_history(self, serve, platform, model):
        hub = await serve(platform)
        await self.ask(platform, 1)
        await self.ask(platform, 2)
        await hub.idle()
        assert re.findall(r"ack\d+x", platform.transcript(CHAT)) == ["ack1x", "ack2x"]
        assert re.findall(r"(?:ref|ack)\d+x", model.calls[-1].text()) == ["ref1x", "ack1x", "ref2x"]

    async def test_a_slow_answer_ends_whole_and_once(self, serve, platform, model):
        model.talk = 0.8
        hub = await serve(platform)
        channel = hub.service.links.chats[0].channel
        channel.capabilities = replace(channel.capabilities, preview_seconds=0.2)
        await self.ask(platform, 1)
        await hub.idle()
        [answer] = [bubble.text for bubble in platform.bubbles[CHAT] if bubble.text]
        assert answer.split()[-61:] == model.acknowledge(model.calls[0]).text.split()

    async def test_in_a_group_only_a_mention_is_answered(self, serve, platform, model):
        if not self.groups:
            pytest.skip("the platform has no groups")
        hub = await serve(platform)
        await platform.say("80", "72", "lunch anyone?", group=True, mention=False)
        await self.ask(platform, 1, "80", group=True)
        await hub.idle()
        assert len(model.calls) == 1
        assert platform.transcript("80").count("ack1x") == 1

    async def test_d1_a_redelivered_message_is_answered_once(self, serve, platform, model):
        hub = await serve(platform)
        await platform.redeliver(await self.ask(platform, 1))
        await self.ask(platform, 2)
        await hub.idle()
        assert [call.text("user").count("ref1x") for call in model.calls] == [1, 1]
        assert platform.transcript(CHAT).count("ack1x") == 1

    async def test_a_cut_connection_comes_back(self, serve, platform):
        hub = await serve(platform)
        await self.ask(platform, 1)
        await hub.idle()
        await platform.drop_connection()
        await until(platform.connected.is_set)
        await hub.connected()
        await self.ask(platform, 2)
        assert re.findall(r"ack\d+x", platform.transcript(CHAT)) == ["ack1x", "ack2x"]

    async def test_r1_u4_a_kill_loses_nothing_and_debug_logs_hold_no_secret(self, serve, platform, model):
        hub = await serve(platform, process=True, logging={"level": "debug"})
        await self.ask(platform, 1)
        await hub.idle()
        model.think = 60
        await platform.say(CHAT, USER, "ref2x")
        await until(lambda: len(model.calls) == 2)
        await hub.kill()
        model.think = 0
        if self.replays:
            await platform.say(CHAT, USER, "ref3x")
        await hub.start()
        await hub.connected()
        if not self.replays:
            await until(platform.connected.is_set)  # in a cluster, the dead holder may still show as up
            await platform.say(CHAT, USER, "ref3x")
        await platform.wait_for(CHAT, "ack3x")
        await hub.idle()
        assert re.findall(r"ack\d+x", platform.transcript(CHAT)) == ["ack1x", "ack2x", "ack3x"]

        await platform.drop_connection()
        await until(platform.connected.is_set)
        assert await asyncio.wait_for(hub.signal(signal.SIGTERM), 20) == 0
        stored = hub.log + hub.stored_bytes().decode("latin-1")
        assert [key for key in self.secrets if platform.settings()[key] in stored] == []
        assert "Traceback" not in hub.log

    async def test_f2_a_long_chinese_answer_arrives_whole(self, serve, platform, model):
        seeded = random.Random(2)
        text = "".join(chr(seeded.randrange(0x4E00, 0x9FA0)) + "。" * (i % 40 == 39) for i in range(9000))
        model.play(Answer(text))
        hub = await serve(platform)
        await platform.say(CHAT, USER, "write")
        await platform.wait_for(CHAT, text[-5:])
        await hub.idle()
        assert re.sub("[^\u4e00-\u9fff。]", "", platform.transcript(CHAT)) == text

    async def test_a_rate_limit_delays_the_answer_and_no_more(self, serve, platform):
        hub = await serve(platform)
        self.limit_rate(platform)
        with no_previews():
            await self.ask(platform, 1)
        await hub.idle()
        assert platform.transcript(CHAT).count("ack1x") == 1
        assert [(row["state"], bool(row["error"])) for row in hub.rows("SELECT * FROM outbox")] == [("sent", True)]

    async def test_a_file_goes_each_way(self, serve, platform, model):
        if not self.files:
            pytest.skip("the platform carries no files")
        data = random.Random(1).randbytes(700_000)
        model.play(Answer(tool=("present_files", {"paths": ["/mnt/user-data/uploads/报告1.bin"]})), Answer("done"))
        hub = await serve(platform)
        await self.send_file(platform, "报告1.bin", data)
        await platform.wait_for(CHAT, "done")
        await hub.idle()
        assert [bubble.file for bubble in platform.bubbles[CHAT] if bubble.file] == [("报告1.bin", data)]

    async def test_pairing_ends_with_a_push(self, serve, platform, model):
        hub = await serve(platform, channel={"allowed_users": []})
        await platform.say(CHAT, USER, "hello")
        await platform.wait_for(CHAT, "pairing code")
        [request] = hub.rows("SELECT code FROM pairings")
        assert request["code"] in platform.transcript(CHAT)
        assert not model.calls
        await reply(platform, "72", hub.service.admin_code)
        await platform.say("72", "72", f"!pair {request['code']}")
        await platform.wait_for(CHAT, "You have been let in")
        await self.ask(platform, 1)

    async def test_commands_work_as_their_hints_spell_them(self, serve, platform, model):
        await serve(platform)
        await platform.say(CHAT, USER, "！help")
        await platform.wait_for(CHAT, "fresh thread")
        await platform.say(CHAT, USER, re.search(r"[/!]new", platform.transcript(CHAT))[0])
        await platform.wait_for(CHAT, "Started a new thread")
        assert not model.calls

    async def test_every_listed_command_answers(self, serve, platform, model):
        hub = await serve(platform, channel={"rate_limit": not self.bursts})
        await reply(platform, CHAT, hub.service.admin_code)
        for number, command in enumerate(each for each in COMMANDS.values() if each.listed):
            chat = CHAT if command.admin else str(100 + number)  # one chat would pass some platforms' quotas
            await reply(platform, chat, f"!{command.name}")
            await hub.idle()
            assert "went wrong" not in platform.transcript(chat)
        assert {row["state"] for row in hub.rows("SELECT state FROM outbox")} == {"sent"}
        assert not model.calls

    async def test_a_button_runs_its_command(self, serve, platform):
        if not self.buttons:
            pytest.skip("the platform has no buttons")
        hub = await serve(platform)
        await platform.say(CHAT, USER, "!language")
        await platform.wait_for(CHAT, "to follow your app")
        await hub.idle()
        await self.press(platform, "English")
        await platform.wait_for(CHAT, "I will write to you in English")

    async def test_model_text_never_pings_everyone(self, serve, platform, model):
        model.play(
            Answer('@everyone @here @all @所有人 <!channel> <at user_id="all"></at> <at id=all></at> <@all> end')
        )
        hub = await serve(platform)
        await platform.say(CHAT, USER, "hi", group=self.groups)
        await platform.wait_for(CHAT, "end")
        await hub.idle()
        assert getattr(platform, "pings", []) == []

    async def test_wrong_credentials_fail_this_channel_alone(self, serve, platform, running):
        from tests.simulators.telegram import Telegram

        other = await running(Telegram("77:another-token-AAAAAAAAAAAAAAAA", name="other"))
        hub = await serve(platform, other, start=False)
        hub.config["channels"][platform.name] |= self.wrong_credentials(platform)
        hub.save()
        await hub.start()
        await hub.channel_is(platform.name, "failed")
        await self.ask(other, 1)
        assert re.match("✗ .*enter its credentials again", await doctor(hub, platform.name))
        platform.violations.clear()

    async def test_everything_goes_through_the_channels_proxy(self, serve, platform, running):
        proxy = await running(Proxy())
        hub = await serve(platform, channel={"proxy": proxy.url})
        await self.ask(platform, 1)
        await hub.idle()
        assert proxy.targets
        assert proxy.bypassed() == []

    async def test_nothing_blocks_the_event_loop(self, serve, platform, model):
        model.talk = 0.5
        hub = await serve(platform)
        await self.ask(platform, 1)  # imports are over after this
        with blockbuster_ctx(["channels"]) as guard:
            for function in guard.functions.values():
                function.can_block_in("storage/sqlite.py", "read")  # the hub's own, and on the loop by design
            await platform.drop_connection()
            await until(platform.connected.is_set)
            await hub.connected()
            if self.files:
                await self.send_file(platform, "a.txt", b"text")
            await self.ask(platform, 2)
        assert not any(row["error"].startswith("Blocking") for row in hub.rows("SELECT error FROM outbox"))
        assert len(list(hub.home.glob("files/threads/*/uploads/a.txt"))) == self.files

    async def test_a_process_that_never_listens_can_still_prepare_a_turn(self, serve, platform, model):
        """In a cluster one process holds the account, and any other may run its turns."""
        hub = await serve(platform)
        holder = hub.service.links.chats[0].channel
        await self.ask(platform, 1)
        model.play(Answer("seen", hold=(answered := asyncio.Event())))
        await (self.send_file(platform, "a.txt", b"text") if self.files else platform.say(CHAT, USER, "hi"))
        await until(lambda: len(model.calls) == 2)
        message = TypeAdapter(Inbound).validate_json(hub.rows("SELECT body FROM inbox ORDER BY id")[-1]["body"])

        other = Link("other", type(holder)(holder.settings, holder.http)).channel
        if not other.exclusive:
            await other.identify()
        assert await other.look_up(message.sender) == await holder.look_up(message.sender)
        whole = await other.complete(message)
        fetched = [(file.name, b"".join([part async for part in other.download(file)])) for file in whole.attachments]
        assert fetched == [("a.txt", b"text")] * self.files
        if isinstance(other, Whispering):
            assert other.aside(message.route) == holder.aside(message.route)
        if isinstance(other, Directory):
            user, chat = message.sender.id, message.chat
            assert await other.standings([user]) == {user: "member"}
            assert await other.private_chat(user) == chat
            assert user in await other.members(chat)
            assert await other.room("#nowhere") is None
            assert (await other.history(chat, "", 0, 10))[0].text == "ref1x"
        answered.set()
        await self.ask(platform, 2)  # the holder has kept its connection

    async def test_odd_characters_cost_neither_the_message_nor_its_answer(self, serve, platform, model):
        model.play(Answer("\x00\x1b[31m \u202egnol \U0001f468\u200d end"))
        await serve(platform)
        await platform.say(CHAT, USER, "\x00 \u202e\u2028 \\ud83d %s {0} \U0001f468\u200d ref1x")
        await platform.wait_for(CHAT, "end")
        assert "%s {0}" in model.calls[0].text("user")
