"""Voice notes, transcribed by a simulated server."""

import pytest
from aiohttp import web

from agent.settings import Sections
from agent.speech.transcriber import _file_name, endpoint
from tests.simulators import base

AUDIO = b"OggS\0recording"


class Listener:
    def __init__(self):
        self.requests, self.answers = [], []

    async def start(self):
        app = web.Application()
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        self._runner, root = await base.serve(app)
        self.settings = {"base_url": f"{root}/v1", "api_key": "speech-key-123"}

    async def stop(self):
        await self._runner.cleanup()

    async def _transcribe(self, request):
        form = dict(await request.post())
        with (upload := form["file"]).file as file:
            self.requests.append(
                form | {"file": (upload.filename, file.read()), "key": request.headers["authorization"]}
            )
        return self.answers.pop(0) if self.answers else web.json_response({"text": " Book a room ref1x"})


@pytest.fixture
async def listener(running):
    return await running(Listener())


async def speak(telegram, caption="", **more):
    await telegram.say(
        "1", "1", caption, voice={**telegram.file(AUDIO), "duration": 10, "mime_type": "audio/ogg"}, **more
    )


async def test_b3_a_voice_note_is_read_as_words_and_a_file_too_big_is_explained(serve, telegram, model, listener):
    await serve(telegram, speech=listener.settings | {"language": "en"})
    listener.answers = [web.Response(status=503)]
    await speak(telegram)
    await telegram.wait_for("1", "ack1x")
    assert model.calls[0].text("user").endswith('voice.ogg" says] Book a room ref1x')
    assert "OggS" not in str(model.calls[0].body)
    sent = {"model": "whisper-1", "language": "en", "file": ("audio.ogg", AUDIO), "key": "Bearer speech-key-123"}
    assert listener.requests == [sent, sent]

    await telegram.say("1", "1", "summarise ref2x", file=("big.pdf", bytes(25 << 20)))
    await telegram.wait_for("1", "ack2x")
    assert "big.pdf is over the 20 MB" in telegram.transcript("1")


@pytest.mark.parametrize(
    ("answer", "notice"),
    [
        ({"status": 401, "text": "bad key speech-key-123"}, "could not transcribe voice.ogg"),
        ({"text": "<html>Welcome</html>"}, "could not transcribe voice.ogg"),
        ({"text": '{"text": " "}'}, "heard no words in voice.ogg"),
    ],
)
async def test_b3_the_sender_is_told_of_a_failure_and_the_caption_is_kept(
    serve, telegram, listener, capfd, answer, notice
):
    await serve(telegram, speech=listener.settings)
    listener.answers = [web.Response(**answer)]
    await speak(telegram, "ref2x")
    await telegram.wait_for("1", "ack2x")
    assert notice in telegram.transcript("1")
    assert "speech-key" not in capfd.readouterr().err + telegram.transcript("1")


async def test_b3_the_sender_is_told_when_transcription_is_off(serve, telegram, model):
    await serve(telegram)
    await speak(telegram, "ref2x", language="zh")
    await telegram.wait_for("1", "ack2x")
    assert "语音转写未开启" in telegram.transcript("1")
    assert "has no transcript" in model.calls[0].text("user")


@pytest.mark.parametrize(
    ("model", "speech", "chosen"),
    [
        ({}, {}, ("api.openai.com", "chat-key")),
        ({}, {"api_key": "own-key"}, ("api.openai.com", "own-key")),
        ({}, {"base_url": "http://localhost:8000/v1"}, ("localhost", None)),
        ({"base_url": "https://api.openai.com.example/v1"}, {}, None),
        ({"use": "langchain_anthropic:ChatAnthropic"}, {}, None),
    ],
)
def test_a_models_key_goes_only_to_openai_itself(model, speech, chosen):
    found = endpoint(Sections(models=[{"name": "main", "model": "m", "api_key": "chat-key", **model}], speech=speech))
    assert (found and (found.root.host, found.key and found.key.get_secret_value())) == chosen


@pytest.mark.parametrize(
    ("name", "mime", "sent"),
    [
        ("voice.oga", "audio/ogg", "audio.ogg"),
        ("Memo 2027.01.02", "audio/mpeg", "audio.mp3"),
        ("clip", "audio/webm; codecs=opus", "audio.webm"),
        ("clip", "audio/x-m4a", "audio.m4a"),
        ("Memo.M4A", "application/octet-stream", "audio.m4a"),
    ],
)
def test_a_recording_is_named_so_that_the_server_knows_its_format(name, mime, sent):
    assert _file_name(name, mime) == sent
