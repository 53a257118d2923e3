"""Private messages through nostr-sdk's own relay, on loopback."""

import asyncio
import json
import re

import aiohttp
import nostr_sdk as sdk
import pytest

from tests.harness import until
from tests.simulators.model import Answer


class RealRelay:
    """The relay, and one person who uses it without any of Hubbub's code."""

    name, violations = "nostr", ()

    def __init__(self, login):
        self.bot, self.person, self._login = sdk.Keys.generate(), sdk.Keys.generate(), login
        self.received, self._verdicts = [], {}

    async def start(self):
        builder = sdk.LocalRelayBuilder().addr("127.0.0.1")
        builder = builder.rate_limit(sdk.RateLimit(max_reqs=100, notes_per_minute=1000))
        if self._login:
            builder = builder.nip42(sdk.LocalRelayBuilderNip42(mode=sdk.LocalRelayBuilderNip42Mode.BOTH)).auth_dm(True)
        self._relay = builder.build()
        await self._relay.run()
        self.url = str(await self._relay.url()).rstrip("/")
        self._http = aiohttp.ClientSession()
        self._socket = await self._http.ws_connect(self.url)
        await self._subscribe()
        self._reading = asyncio.create_task(self._read())

    async def stop(self):
        self._reading.cancel()
        await self._http.close()
        self._relay.shutdown()

    def settings(self):
        return {"private_key": self.bot.secret_key().to_bech32(), "relays": [self.url]}

    async def _subscribe(self):
        wraps = {"kinds": [1059], "#p": [self.person.public_key().to_hex()]}
        while True:
            await self._socket.send_json(["REQ", "wraps", wraps])
            while (frame := await self._socket.receive_json())[0] not in ("EOSE", "OK"):
                if frame[0] == "AUTH":
                    tags = [sdk.Tag.parse(["relay", self.url]), sdk.Tag.parse(["challenge", frame[1]])]
                    proof = sdk.EventBuilder(sdk.Kind(22242), "").tags(tags).finalize(self.person)
                    await self._socket.send_json(["AUTH", json.loads(proof.as_json())])
            if frame[0] == "EOSE":
                break
        await self._socket.send_json(["REQ", "lists", {"kinds": [10050], "authors": [self.bot.public_key().to_hex()]}])

    async def _read(self):
        self.listed = []
        async for frame in self._socket:
            match frame.json():
                case ["OK", event_id, taken, _]:
                    self._verdicts[event_id] = taken
                case ["EVENT", "lists", event]:
                    self.listed = event["tags"]
                case ["EVENT", "wraps", event]:
                    gift = sdk.UnwrappedGift.from_gift_wrap(self.person, sdk.Event.from_json(json.dumps(event)))
                    assert gift.sender().to_hex() == self.bot.public_key().to_hex()
                    self.received.append(json.loads(gift.rumor().as_json()))

    async def publish(self, event):
        await self._socket.send_json(["EVENT", raw := json.loads(event.as_json())])
        await until(lambda: raw["id"] in self._verdicts)
        assert self._verdicts[raw["id"]]

    async def say(self, text):
        await self.publish(sdk.nip17_make_private_msg(self.person, self.bot.public_key(), text))

    @property
    def text(self):
        return "".join(rumor["content"] for rumor in sorted(self.received, key=lambda rumor: rumor["created_at"]))


@pytest.fixture(params=[False, True], ids=["open", "login"])
async def relay(running, request):
    return await running(RealRelay(request.param))


async def test_r1_private_messages_are_answered_once_across_a_restart(serve, relay):
    hub = await serve(relay, channel={"allowed_users": [relay.person.public_key().to_bech32()]})
    await relay.say("ref1x")
    await until(lambda: "ack1x" in relay.text and relay.listed)
    await hub.idle()
    await hub.stop()
    await relay.say("ref2x")
    await hub.start()
    await until(lambda: "ack2x" in relay.text)
    await hub.idle()
    assert re.findall(r"ack\d+x", relay.text) == ["ack1x", "ack2x"]
    assert relay.listed == [["relay", relay.url]]


async def test_f2_the_longest_parts_fit_the_relay_and_sort_in_order(serve, relay, model):
    text = "".join(f'"{number}"汉' for number in range(6000)) + "end"
    model.play(Answer(text))
    await serve(relay)
    await relay.say("write")
    await until(lambda: relay.text.endswith("end"))
    assert relay.text == text
    assert len({rumor["created_at"] for rumor in relay.received}) == len(relay.received) > 2


async def test_a_message_in_anothers_name_passes_the_relay_but_not_the_bot(serve, relay, model):
    hub = await serve(relay, channel={"allowed_users": [relay.person.public_key().to_hex()]})
    mallory, bot = sdk.Keys.generate(), relay.bot.public_key()
    to_bot = [sdk.Tag.parse(["p", bot.to_hex()])]
    rumor = sdk.EventBuilder(sdk.Kind(14), "ref9x").tags(to_bot).finalize_unsigned(relay.person.public_key())
    seal = sdk.EventBuilder(sdk.Kind(13), mallory.nip44_encrypt(bot, rumor.as_json())).finalize(mallory)
    renamed = json.dumps(json.loads(seal.as_json()) | {"pubkey": relay.person.public_key().to_hex()})
    for inner in (seal.as_json(), renamed):
        wrap = sdk.EventBuilder(sdk.Kind(1059), mallory.nip44_encrypt(bot, inner)).tags(to_bot)
        await relay.publish(wrap.finalize(mallory))
    await relay.say("ref1x")
    await until(lambda: "ack1x" in relay.text)
    assert len(hub.rows("SELECT id FROM inbox")) == len(model.calls) == 1
