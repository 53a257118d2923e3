"""The Slack adapter by itself, between the simulator and an inbox in memory."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager, suppress

import aiohttp

from channels.contract import Seen
from channels.errors import ChannelError
from channels.markdown import parse
from channels.messages import Address, Part, Preview
from channels.slack import Slack
from tests.harness import until


class Inbox:
    def __init__(self):
        self.stored, self.cursors, self.strangers = {}, {}, set()
        self.writable, self.up = asyncio.Event(), asyncio.Event()
        self.writable.set()
        self.offered = 0

    @property
    def messages(self):
        return list(self.stored.values())

    @property
    def texts(self):
        return [message.text for message in self.messages]

    async def accept(self, *messages, state=None):
        self.offered += len(messages)
        await self.writable.wait()
        for message in messages:
            self.stored.setdefault((message.chat, message.id), message)
        self.cursors |= state or {}
        return [message.sender.id not in self.strangers for message in messages]

    async def state(self):
        return dict(self.cursors)

    async def conversations(self, since):
        return [Seen(m.chat, m.topic, m.group, m.sent_at) for m in reversed(self.messages) if m.addressed]

    def connected(self):
        self.up.set()


class Bench:
    listening = None

    def __init__(self, slack, http):
        self.slack, self.http, self.inbox = slack, http, Inbox()

    def adapter(self, **settings):
        return Slack(Slack.settings_model(**{"platform": "slack", **self.slack.settings(), **settings}), self.http)

    async def connect(self):
        """With a new adapter, as after a restart."""
        self.channel = self.adapter()
        await self.channel.identify()
        self.inbox.up.clear()
        self.listening = asyncio.create_task(self.channel.listen(self.inbox))
        await until(lambda: self.inbox.up.is_set() or (self.listening.done() and self.listening.result()))

    async def disconnect(self):
        self.listening.cancel()
        with suppress(asyncio.CancelledError, ChannelError):
            await self.listening
        await until(lambda: not self.slack.sockets)

    async def heard(self, event):
        """The newest stored message, once this event is acknowledged."""
        event = await event
        await until(lambda: event in self.slack.acked)
        return self.inbox.messages[-1]

    async def asked(self, **how):
        return reply_to(await self.heard(self.slack.say("1", "7", "hi", **how)))


@asynccontextmanager
async def connected(slack):
    slack.retry_delays = ()
    async with aiohttp.ClientSession() as http:
        bench = Bench(slack, http)
        await bench.connect()
        yield bench
        await bench.disconnect()
    assert (slack.violations, slack.pings, slack.unfurls) == ([], [], [])


def reply_to(message):
    return Address(
        chat=message.chat, topic=message.topic, group=message.group, user=message.sender.id, route=message.route
    )


def part(text, **more):
    return Part(key=uuid.uuid4().hex, created_at=time.time(), document=parse(text), **more)


def preview(text, status="", **more):
    return Preview(key="f" * 32, text=text, status=status, document=parse(f"{text}\n\n{status}"), **more)
