import json
import re
import ssl
import time

import nostr_sdk as sdk
import pytest
import trustme
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from channels.markdown import parse
from channels.messages import Address, Part
from channels.nostr import Nostr as Adapter
from channels.nostr import events, pool, relay
from channels.nostr.inbound import Reader, Room
from channels.nostr.settings import NostrSettings
from hub.delivery import guard
from tests.channels.contract import CHAT, USER, ChannelContract, doctor
from tests.harness import free_port, until
from tests.simulators import base
from tests.simulators.model import Answer
from tests.simulators.nostr import Nostr, _build, _keys, _sign
from tests.simulators.proxy import Proxy

ROOM = "80"


@pytest.fixture
async def nostr(running):
    return await running(Nostr())


@pytest.fixture
async def hub(serve, nostr):
    return await serve(nostr)


@pytest.fixture
async def neighbour():
    """Another server on the bot's own machine, which nobody should be able to make it call."""
    calls = []

    async def note(request):
        calls.append(request.path)
        return web.Response(text="internal")

    app = web.Application()
    app.router.add_get("/{path:.*}", note)
    runner, url = await base.serve(app)
    yield url
    await runner.cleanup()
    assert calls == []


async def ask(nostr, number, chat=CHAT, **options):
    return await ChannelContract().ask(nostr, number, chat, **options)


def acks(nostr, chat=CHAT):
    return re.findall(r"ack\d+x", nostr.transcript(chat))


def settings(nostr, **changes):
    return NostrSettings(platform="nostr", **nostr.settings() | changes)


class TestNostr(ChannelContract):
    buttons = False
    secrets = ("private_key",)

    @pytest.fixture
    def platform(self, nostr):
        return nostr

    def limit_rate(self, platform):
        platform.throttle_next = True


@pytest.mark.parametrize("spelling", ["to_bech32", "to_hex"])
async def test_allowed_users_takes_npub_and_hex(serve, nostr, model, spelling):
    await serve(nostr, channel={"allowed_users": [getattr(_keys(USER).public_key(), spelling)()]})
    await nostr.say("72", "72", "ref2x")
    await nostr.wait_for("72", "pairing code")
    await ask(nostr, 1)
    assert len(model.calls) == 1


async def test_an_entry_that_is_no_public_key_is_refused_unquoted(serve, nostr):
    for entry in ("ana", "npub1short"):
        with pytest.raises(ValidationError, match="64 hex digits"):
            settings(nostr, allowed_users=[entry])
    hub = await serve(nostr, start=False, channel={"allowed_users": [_keys(USER).secret_key().to_bech32()]})
    code, out, err = await hub.cli("doctor")
    assert code and "allowed_users" in out + err and "64 hex digits" in out + err
    assert "nsec1" not in out + err


async def test_relays_can_be_typed_on_one_line(nostr):
    assert settings(nostr, relays=f"{nostr.url}/, {nostr.url}").relays == (nostr.url,)
    with pytest.raises(ValidationError, match="relays"):
        settings(nostr, relays=nostr.web)


async def test_setup_can_make_a_key_and_waits_until_the_relay_knows_it():
    class Agreeing:
        told = ""

        def ask(self, question):
            self.waited_after = self.told
            return ""

        def tell(self, text):
            self.told = text

    made = await Adapter.sign_in({}, None, operator := Agreeing())
    assert operator.waited_after.endswith(sdk.Keys.parse(made["private_key"]).public_key().to_bech32())


async def test_forged_events_and_malformed_frames_are_skipped(hub, nostr, model):
    room = await nostr.add_channel(ROOM)
    tags, victim = [["h", room], ["p", nostr.bot_pubkey]], nostr.user_id(USER)
    honest, mallory = _sign(_keys(USER), 9, tags, "hello"), _keys("mallory")
    # Sealed by one key, and written in another's name.
    rumor = _build(14, [tags[1]], "ref7x").finalize_unsigned(_keys(USER).public_key())
    sealed = mallory.nip44_encrypt(nostr._bot.public_key(), rumor.as_json())
    seal = json.dumps(_sign(mallory, 13, [], sealed))
    await nostr.inject(
        ["EVENT", room, honest | {"content": "ref4x"}],
        ["EVENT", room, _sign(mallory, 9, tags, "ref5x") | {"pubkey": victim}],
        ["EVENT", room, honest | {"sig": "0" * 128}],
        ["EVENT", room, _sign(_keys(USER), 9, [["h", "elsewhere"], tags[1]], "ref6x")],
        ["EVENT", "private", _sign(mallory, 1059, [tags[1]], mallory.nip44_encrypt(nostr._bot.public_key(), seal))],
        ["EVENT", "private", _sign(mallory, 1059, [tags[1]], "not encrypted")],
        ["EVENT", "private", _sign(_keys(USER), 14, [tags[1]], "ref8x")],
        ["EVENT", "membership", _sign(mallory, 44101, tags, "")],
        *("{", [], ["EVENT"], ["EVENT", room, None], ["OK", 1, 2, 3], {"a": 1}),
    )
    await ask(nostr, 1, ROOM, group=True)
    await hub.idle()
    assert len(hub.rows("SELECT id FROM inbox")) == len(model.calls) == 1


@given(st.lists(st.lists(st.sampled_from(["e", "h", "p", "imeta", "url x", "reply", "root", "", "\n"]), min_size=1)))
def test_any_tags_can_be_read(tags):
    reader = Reader(_keys("bot").public_key().to_hex())
    event = events.verified(_sign(_keys(USER), 9, [["h", "room"], *tags], "@Hubbub hi"))
    assert reader.in_room(Room("relay", "room"), event).text == "hi"


ODD = st.recursive(
    st.sampled_from([None, True, -1, 14, 15, 2**63, 2**64, 1.5, "", "p", "e", "imeta", "url ", "\0", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=3),
)


@given(st.dictionaries(st.sampled_from(["id", "created_at", "kind", "tags", "content"]), ODD, max_size=2))
def test_whatever_a_stranger_seals_is_read_or_skipped(damage):
    stranger, bot = _keys(USER), _keys("bot")
    signer, me = events.Signer(bot.secret_key().to_hex()), bot.public_key()
    rumor = json.loads(_build(14, [["p", me.to_hex()]], "hi").finalize_unsigned(stranger.public_key()).as_json())
    seal = _sign(stranger, 13, [], stranger.nip44_encrypt(me, json.dumps(rumor | damage)))
    opened = signer.unwrap(events.verified(_sign(stranger, 1059, [], stranger.nip44_encrypt(me, json.dumps(seal)))))
    message = opened and Reader(signer.pubkey).private(opened)
    assert message or damage
    assert not message or (message.sender.id == stranger.public_key().to_hex() and message.sent_at <= time.time())


async def test_g2_a_channel_answer_streams_in_a_thread_that_hears_bystanders(hub, nostr, model):
    root = await nostr.say(ROOM, "72", "deploy is Friday", group=True, mention=False)
    in_thread = {"group": True, "tags": [["e", root, "", "reply"]]}
    await nostr.say(ROOM, "73", "moved to Monday", mention=False, **in_thread)
    model.talk = 1
    await ask(nostr, 1, ROOM, **in_thread)
    await hub.idle()
    [answer], [bubble] = nostr.events(9), nostr.bubbles[ROOM]
    assert ["e", root, "", "reply"] in answer["tags"] and "p" not in [tag[0] for tag in answer["tags"]]
    assert len(bubble.edits) > 1 and not nostr.ignored_edits
    assert bubble.text.split() == model.acknowledge(model.calls[0]).text.split()
    assert re.search("Friday.*Monday", model.calls[0].text(), re.DOTALL) and "@Hubbub" not in model.calls[0].text()
    model.talk = 0
    await ask(
        nostr, 2, ROOM, group=True, mention=False, tags=[["e", root, "", "root"], ["e", answer["id"], "", "reply"]]
    )


async def test_only_a_direct_chat_of_two_is_private(hub, nostr):
    await nostr.add_channel("81", "dm", (USER,))
    await nostr.add_channel("82", "dm", (USER, "72"))
    await ask(nostr, 1, "81", group=True, mention=False)
    await ask(nostr, 2, "82", group=True)
    owners = [row["user_id"] for row in hub.rows("SELECT user_id FROM conversations ORDER BY id")]
    assert owners == [nostr.user_id(USER), ""]


@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_direct_chat_stops_being_private_when_someone_is_added(hub, nostr, model, in_thread):
    await nostr.add_channel(ROOM, "dm", (USER,))
    tags = [["e", await ask(nostr, 1, ROOM, group=True), "", "reply"]] if in_thread else []
    await ask(nostr, 2, ROOM, group=True, tags=[*tags, ["p", nostr.user_id("73")]])  # only spoken of
    await nostr.set_members(ROOM, USER, "72")
    await nostr.say(ROOM, "72", "ref3x", group=True, tags=tags)
    await nostr.wait_for(ROOM, "ack3x")
    assert "ref2x" not in model.calls[-1].text()
    *before, now = [row["user_id"] for row in hub.rows("SELECT user_id FROM conversations ORDER BY id")]
    assert ({*before}, now) == ({nostr.user_id(USER)}, "")


async def test_whoever_takes_a_persons_place_in_a_direct_chat_finds_nothing_of_theirs(hub, nostr, model):
    await nostr.add_channel(ROOM, "dm", (USER,))
    await ask(nostr, 1, ROOM, group=True)
    await nostr.set_members(ROOM, "72")
    await nostr.say(ROOM, "72", "ref2x", group=True)
    await nostr.wait_for(ROOM, "ack2x")
    assert "ref1x" not in model.calls[-1].text()
    assert hub.rows("SELECT audience FROM conversations") == [{"audience": "group"}]


async def test_a_forum_post_and_its_comments_are_answered_with_comments(hub, nostr, model):
    await nostr.add_channel(ROOM, "forum")
    thread = ["e", await ask(nostr, 1, ROOM, group=True, kind=45001), "", "reply"]
    await ask(nostr, 2, ROOM, group=True, kind=45003, tags=[thread])
    assert [thread in answer["tags"] for answer in nostr.events(45003)] == [True, True]
    assert "ack1x" in model.calls[-1].text()


async def test_only_its_author_can_edit_a_message(hub, nostr):
    edit = {"group": True, "kind": 40003, "tags": [["e", await ask(nostr, 1, ROOM, group=True)]]}
    await nostr.say(ROOM, "72", "ref3x", **edit)
    await ask(nostr, 2, ROOM, **edit)
    await hub.idle()
    assert acks(nostr, ROOM) == ["ack1x", "ack2x"]


async def test_g1_a_private_reply_quotes_only_from_its_own_chat(hub, nostr, model):
    secret = await nostr.say("72", "72", "plum ref1x")
    await nostr.wait_for("72", "ack1x")
    await nostr.say(CHAT, USER, "ref2x", tags=[["e", secret]])
    await nostr.wait_for(CHAT, "ack2x")
    assert "plum" not in model.calls[-1].text()
    await nostr.say("72", "72", "ref3x", tags=[["e", secret]])
    await nostr.wait_for("72", "ack3x")
    assert model.calls[-1].text("user").count("plum") == 2


async def test_r1_a_backlog_is_paged_and_old_history_is_not_answered(serve, nostr, model):
    nostr.history_limit = 5
    old = await nostr.say(ROOM, USER, "an old plan", group=True, at=time.time() - 5000)
    await nostr.say(CHAT, USER, "ref9x", at=time.time() - 5)
    hub = await serve(nostr)
    await hub.stop()
    await nostr.say(ROOM, USER, "ref20x", group=True, tags=[["e", old, "", "reply"]])
    for number in range(1, 9):
        await nostr.say(CHAT, USER, f"ref{number}x", at=time.time() + number)
    await hub.start()
    await nostr.wait_for(CHAT, "ack8x")
    await nostr.wait_for(ROOM, "ack20x")
    await hub.idle()
    assert acks(nostr) == [f"ack{number}x" for number in range(1, 9)]
    assert len(nostr.bubbles[ROOM]) == 1 and any("an old plan" in call.text() for call in model.calls)


@pytest.mark.parametrize("group", [False, True])
async def test_a_send_whose_ok_is_lost_shows_once(hub, nostr, group):
    nostr.lose_next_ok = True
    await ask(nostr, 1, group=group)
    await hub.idle()
    assert acks(nostr) == ["ack1x"]
    assert [(row["state"], bool(row["error"])) for row in hub.rows("SELECT * FROM outbox")] == [("sent", True)]


async def test_an_answer_too_old_for_buzz_is_signed_anew_once(hub, nostr):
    to = Address(chat=Room(nostr.url, await nostr.add_channel(ROOM)).chat, group=True)
    part = Part(key="a" * 28 + "0000", created_at=time.time() - 2000, document=parse("late"))
    channel = hub.service.links.chats[0].channel
    assert await channel.send(to, part) == await channel.send(to, part)
    assert nostr.transcript(ROOM) == "late"


@pytest.mark.parametrize("reason", ["error: restarting", "auth-required: session expired", "too slow"])
async def test_a_closed_subscription_is_opened_again(hub, nostr, reason):
    room = await nostr.add_channel(ROOM)
    await nostr.inject(["CLOSED", room, reason])
    await ask(nostr, 1, ROOM, group=True)
    assert acks(nostr, ROOM) == ["ack1x"]


async def test_r3_a_relay_that_stops_answering_pings_is_down(serve, nostr, monkeypatch):
    monkeypatch.setattr(relay, "PING_SECONDS", 0.2)
    hub = await serve(nostr)
    nostr._links[-1].transport.pause_reading()
    await hub.channel_is("nostr", "down")
    await ask(nostr, 1)


async def test_one_relay_going_down_leaves_the_other_working(serve, nostr, running, monkeypatch):
    monkeypatch.setattr(pool, "REJOIN_SECONDS", 0.05)
    second = await running(Nostr())
    second._bot, second.bot_pubkey = nostr._bot, nostr.bot_pubkey
    hub = await serve(nostr, channel={"relays": [nostr.url, second.url]})
    await until(lambda: all("membership" in each.subscriptions() for each in (nostr, second)))
    untouched = nostr._links[-1]
    await second.drop_connection()
    await ask(second, 1, ROOM, group=True)
    await second.stop()
    await ask(nostr, 2)
    assert untouched in nostr._links
    assert "One relay cannot be used" in await doctor(hub, "nostr")


@pytest.mark.parametrize("group", [False, True])
async def test_k3_another_hubbub_or_a_declared_bot_gets_no_answer(hub, nostr, model, group):
    await nostr._publish(_sign(_keys("72"), 0, [], json.dumps({"bot": True})))
    await nostr.say("72", "72", "ref2x", group=group)
    await nostr.say("73", "73", "ref3x", group=group, tags=[[events.KEY_TAG, "a" * 32]])
    await ask(nostr, 1)
    await until(lambda: len(hub.rows("SELECT 1 FROM inbox")) == 3)
    await hub.idle()
    assert [call.open_refs for call in model.calls] == [["1"]]


async def test_a_file_goes_each_way_in_a_channel(hub, nostr, model):
    model.play(Answer(tool=("present_files", {"paths": ["/mnt/user-data/uploads/a b.txt"]})), Answer("done"))
    await nostr.say(ROOM, USER, "return this", group=True, file=("a b.txt", b"text"))
    await nostr.wait_for(ROOM, "done")
    assert [bubble.file for bubble in nostr.bubbles[ROOM] if bubble.file] == [("a b.txt", b"text")]


async def test_a_swapped_file_or_a_wrong_key_is_refused(hub, nostr):
    url = nostr._keep(b"x" * 40)
    await nostr.say(CHAT, USER, url, kind=15, tags=[["filename", "a.bin"], ["x", "0" * 64]])
    await nostr.wait_for(CHAT, "could not fetch a.bin")
    keys = [["decryption-key", "11" * 32], ["decryption-nonce", "22" * 16]]
    await nostr.say(CHAT, USER, url, kind=15, tags=[["filename", "b.bin"], *keys])
    await nostr.wait_for(CHAT, "could not fetch b.bin")
    assert not list(hub.home.glob("files/threads/*/uploads/*"))


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_file_address_on_the_bots_own_network_is_not_fetched(hub, nostr, neighbour, scheme):
    await nostr.say(CHAT, USER, neighbour.replace("http", scheme), kind=15, tags=[["file-type", "audio/ogg"]])
    await nostr.wait_for(CHAT, "could not fetch file.ogg")


@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_a_listed_relay_on_the_bots_own_network_is_not_called(hub, nostr, neighbour, scheme):
    listing = _sign(_keys(USER), 10050, [["relay", neighbour.replace("http", scheme)]], "", time.time() + 5)
    await nostr._publish(listing)
    await nostr.say(CHAT, USER, "ref1x")
    [row, *_] = await until(lambda: hub.rows("SELECT error FROM outbox WHERE state = 'dead'"))
    assert "not a public address" in row["error"]


@pytest.fixture
def publish_site(tmp_path, monkeypatch):
    """Serves a runner with TLS, and has the guard take loopback for a public address."""
    monkeypatch.setattr(guard, "is_public", lambda address: address.is_loopback)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def publish(runner):
        site = web.TCPSite(runner, "127.0.0.1", port := free_port(), ssl_context=context)
        await site.start()
        return f"wss://127.0.0.1:{port}"

    return publish


@pytest.mark.parametrize("proxied", [False, True])
async def test_the_answer_goes_to_the_public_relay_that_a_person_lists(
    serve, nostr, running, publish_site, neighbour, tmp_path, proxied
):
    async def redirect(_):
        raise web.HTTPFound(neighbour)

    (app := web.Application()).router.add_get("/", redirect)
    trap, _ = await base.serve(app)
    theirs = await running(Nostr())
    theirs.url, theirs.bot_pubkey = await publish_site(theirs._runner), nostr.bot_pubkey
    theirs._directs[nostr.user_id(USER)] = _keys(USER), CHAT
    proxy = await running(Proxy())
    await serve(nostr, channel={"ca_file": str(tmp_path / "ca.pem"), "proxy": proxy.url if proxied else None})
    listed = [["relay", url] for url in ("wss://[", await publish_site(trap), theirs.url)]
    await nostr._publish(_sign(_keys(USER), 10050, listed, "", time.time() + 5))
    for number in (1, 2):
        await nostr.say(CHAT, USER, f"ref{number}x")
        await theirs.wait_for(CHAT, f"ack{number}x")
    await trap.cleanup()
    assert any(theirs.url.rpartition(":")[2] in str(target) for target in proxy.targets) == proxied
    assert (acks(nostr), theirs.violations) == ([], [])


async def test_an_ok_without_a_reason_counts(hub, nostr):
    nostr.gives_reasons = False
    await ask(nostr, 1)
    await hub.idle()
    assert hub.rows("SELECT state, error FROM outbox") == [{"state": "sent", "error": ""}]
