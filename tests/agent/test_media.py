"""Pictures and videos from a provider on the loopback interface."""

import asyncio
import base64
import io

import openai
import pytest
from aiohttp import web

from tests.simulators.base import serve as listen
from tests.simulators.model import Answer
from tests.skills.test_builtin import Chat, png

KEY = "sk-media-777"
PICTURE, VIDEO = png(), b"\0\0\0\x18ftypmp42 moving"
DRAW = "generate_image", {"prompt": "一只猫", "name": "../my cat.png", "size": "1536x1024"}
DRAWN = {"created": 1, "data": [{"b64_json": base64.b64encode(PICTURE).decode()}]}


class Provider:
    """Gives the answers in order, and records each request as (method and path, key, fields)."""

    def __init__(self):
        self.answers, self.requests = [], []

    async def start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner, self.url = await listen(app)

    async def stop(self):
        await self._runner.cleanup()

    async def _answer(self, request):
        if request.content_type == "multipart/form-data":
            form = [
                (k, v if isinstance(v, str) else (v.content_type, v.file.read()))
                for k, v in (await request.post()).items()
            ]
        else:
            form = (await request.json()).items() if request.can_read_body else []
        self.requests.append((f"{request.method} {request.path}", request.headers.get("Authorization"), sorted(form)))
        answer = self.answers.pop(0) if self.answers else await asyncio.Future()
        if isinstance(answer, web.Response):
            return answer
        return web.Response(body=answer) if isinstance(answer, bytes) else web.json_response(answer)


@pytest.fixture
async def provider(running, monkeypatch):
    monkeypatch.setattr("agent.media.provider.POLL_SECONDS", 0)
    return await running(Provider())


@pytest.fixture
def start(serve, telegram, model, provider):
    async def make(*kinds, **more):
        block = {"model": "painter", "base_url": f"{provider.url}/v1/", "api_key": KEY, **more}
        return Chat(await serve(telegram, media=dict.fromkeys(kinds, block)), telegram, model)

    return make


@pytest.fixture
async def sdk(provider):
    async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key=KEY) as client:
        yield client


def upload():
    return "a.png", io.BytesIO(PICTURE), "image/png"


@pytest.mark.parametrize("kinds", [[], ["image"], ["video"]])
async def test_only_configured_tools_are_offered(start, model, kinds):
    await (await start(*kinds)).calls()
    assert [name for name in model.calls[0].tools if name.startswith("generate")] == [f"generate_{k}" for k in kinds]


async def test_a_picture_is_asked_for_as_the_sdk_does_and_reaches_the_chat(start, provider, sdk):
    provider.answers = [DRAWN, DRAWN]
    ran = await (await start("image")).calls(DRAW)
    await sdk.images.generate(model="painter", prompt="一只猫", size="1536x1024")
    assert provider.requests[0] == provider.requests[1]
    assert ran.output.startswith("Saved /mnt/user-data/outputs/my-cat-")
    assert list(ran.sent.values()) == [PICTURE]


@pytest.mark.parametrize("count", [1, 2])
async def test_references_make_it_an_edit(start, provider, sdk, count):
    provider.answers = [DRAWN, DRAWN]
    call = "generate_image", {"prompt": "加帽子", "references": ["../uploads/a.png"] * count}
    await (await start("image")).calls(call, file=("a.png", PICTURE))
    await sdk.images.edit(model="painter", prompt="加帽子", image=upload() if count == 1 else [upload(), upload()])
    assert provider.requests[0] == provider.requests[1]


async def test_a_file_that_is_no_picture_is_not_sent_to_the_provider(start, provider):
    call = "generate_image", {"prompt": "x", "references": ["../uploads/a.png"]}
    ran = await (await start("image")).calls(call, file=("a.png", b"salaries"))
    assert "a.png is not a png" in ran.output
    assert provider.requests == []


async def test_the_key_goes_only_to_the_providers_own_host(start, provider, running):
    store, chat = await running(Provider()), await start("image")
    store.answers = [PICTURE, PICTURE]
    provider.answers = [
        {"data": [{"url": f"{store.url}/a"}]},
        {"data": [{"url": f"{provider.url}/b"}]},
        web.Response(status=302, headers={"Location": f"{store.url}/c"}),
    ]
    assert list((await chat.calls(DRAW, DRAW)).sent.values()) == [PICTURE, PICTURE]
    assert provider.requests[-1][:2] == ("GET /b", f"Bearer {KEY}")
    assert [request[:2] for request in store.requests] == [("GET /a", None), ("GET /c", None)]


@pytest.mark.filterwarnings("ignore:The Sora API")
async def test_a_video_is_waited_for_through_a_hiccup(start, provider, sdk):
    queued, busy, done = ({"id": "v1", "status": status} for status in ("queued", "in_progress", "completed"))
    provider.answers = [queued, busy, web.Response(status=503), done, VIDEO, queued, done, VIDEO]
    call = "generate_video", {"prompt": "waves", "seconds": 8, "reference": "../uploads/a.png"}
    ran = await (await start("video")).calls(call, file=("a.png", PICTURE))
    await sdk.videos.create(model="painter", prompt="waves", seconds="8", input_reference=upload())
    await sdk.videos.retrieve("v1")
    await sdk.videos.download_content("v1")
    assert [provider.requests[0], *provider.requests[3:5]] == provider.requests[5:]
    assert [(name[-4:], data) for name, data in ran.sent.items()] == [(".mp4", VIDEO)]


@pytest.mark.parametrize(
    ("kind", "status", "answer", "cause"),
    [
        ("image", 400, {"error": {"message": f"Bad size for {KEY}"}}, "Bad size for [key]"),
        ("image", 401, {"error": {"message": KEY[:9]}}, "does not accept the key"),
        ("image", 200, {"data": []}, "not in OpenAI's format"),
        ("image", 200, {"data": [{"b64_json": "PGh0bWw+"}]}, "What the provider sent is not a png"),
        ("image", 200, {"data": [{"b64_json": "A" * 2000}]}, "more than 1,000 bytes"),
        ("video", 200, {"id": "v", "status": "failed", "error": {"message": "Blocked"}}, "no video: Blocked"),
    ],
)
async def test_a_failure_names_its_cause_and_never_the_key(start, provider, monkeypatch, kind, status, answer, cause):
    monkeypatch.setattr("agent.media.provider.MAX_IMAGE_BYTES", 1000)
    provider.answers = [web.json_response(answer, status=status)]
    ran = await (await start(kind)).calls((f"generate_{kind}", {"prompt": "x"}))
    assert cause in ran.output
    assert KEY[:9] not in ran.output
    assert ran.sent == {}


async def test_an_order_that_is_turned_down_costs_nothing(start, provider):
    provider.answers = [web.Response(status=400), web.Response(status=429), DRAWN]
    await (chat := await start("image", price=6)).calls(DRAW, DRAW, DRAW)
    assert chat.hub.rows("SELECT cost FROM spending WHERE scope = 'installation' AND currency = 'USD'") == [{"cost": 6}]


async def test_a_silent_provider_is_given_up_on(start):
    assert "did not finish within 0.05 seconds" in (await (await start("image", timeout=0.05)).calls(DRAW)).output


async def test_a_picture_counts_against_the_budget(serve, telegram, model, provider):
    provider.answers = [DRAWN]
    model.play(Answer(tool=DRAW))
    await serve(telegram, media={"image": {"model": "painter", "base_url": provider.url, "price": 11}})
    await telegram.say("1", "1", "draw")
    await telegram.wait_for("1", "budget for one answer")
    assert len(model.calls) == 1
