"""Chooses who transcribes a recording, and asks them."""

import asyncio
import mimetypes
import posixpath
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import orjson
from pydantic import SecretStr, ValidationError
from yarl import URL

from agent.models.compatible import Options
from agent.models.errors import ModelError, from_response
from agent.models.model import retrying
from agent.models.wire import error_text
from agent.sandbox import apart
from agent.settings import CHAT_OPENAI, Sections
from agent.speech.settings import SpeechSettings
from agent.toolset import Resources

MAX_BYTES = 25 << 20  # OpenAI's limit
RETRIES = 2
OPENAI = URL("https://api.openai.com/v1")
_SUFFIXES = (".ogg", ".oga", ".opus", ".mp3", ".m4a", ".wav", ".flac", ".aac", ".amr", ".silk")
_KNOWN_AS = {".opus": ".ogg", ".oga": ".ogg", ".weba": ".webm"}


class SpeechError(Exception):
    """The message names the cause, for the log."""


class Off(SpeechError):
    pass


class Endpoint(NamedTuple):
    root: URL
    key: SecretStr | None


def is_audio(name: str, mime: str) -> bool:
    return mime.startswith("audio/") or name.lower().endswith(_SUFFIXES)


def endpoint(settings: Sections) -> Endpoint | None:
    """A model's key is borrowed only for OpenAI itself: other providers may not transcribe, or be meant to listen."""
    speech = settings.speech
    if speech.base_url or speech.api_key:
        return Endpoint(URL(speech.base_url or OPENAI), speech.api_key)
    if settings.models and (default := settings.models[0]).use == CHAT_OPENAI:
        with suppress(ValidationError):
            options = Options.model_validate(default.model_extra)
            if options.base_url.host == OPENAI.host and options.api_key:
                return Endpoint(OPENAI, options.api_key)
    return None


class Transcriber:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._local = asyncio.Lock()  # Whisper uses every core

    async def transcribe(self, audio: bytes, name: str, mime: str) -> str:
        """Empty if nothing was said. Raises SpeechError."""
        settings = self._resources.settings()
        speech = settings.speech
        try:
            if speech.kind == "local":
                async with self._local:
                    model = speech.model or "small"
                    return await apart.ask("agent.speech.whisper", audio, speech.timeout, model, speech.language)
            if speech.kind == "none" or not (server := endpoint(settings)):
                raise Off("transcription is not set up")
            async with asyncio.timeout(speech.timeout):
                return await retrying(RETRIES, "speech")(self._post, server, speech, audio, _file_name(name, mime))
        except TimeoutError:
            raise SpeechError(f"it took more than {speech.timeout:g} s") from None
        except (apart.Refused, ModelError, aiohttp.ClientError, OSError) as error:
            raise SpeechError(str(error) or type(error).__name__) from None

    async def _post(self, server: Endpoint, speech: SpeechSettings, audio: bytes, name: str) -> str:
        model = speech.model or ("gpt-transcribe" if server.root.host == OPENAI.host else "whisper-1")
        form = aiohttp.FormData({"model": model})
        if speech.language:
            form.add_field("languages[]" if model.startswith("gpt-transcribe") else "language", speech.language)
        form.add_field("file", audio, filename=name)
        url = (server.root / "audio/transcriptions").with_query(server.root.query)
        headers = {"authorization": f"Bearer {server.key.get_secret_value().strip()}"} if server.key else {}
        timeout = aiohttp.ClientTimeout(sock_connect=15)
        async with self._resources.http.post(url, data=form, headers=headers, timeout=timeout) as response:
            if not response.ok:
                raise from_response(response.status, await error_text(response), response.headers)
            with suppress(orjson.JSONDecodeError):
                match orjson.loads(await response.read()):
                    case {"text": str(text)}:
                        return text.strip()
        raise SpeechError("the answer holds no transcript; check speech.base_url")


def _file_name(name: str, mime: str) -> str:
    """OpenAI goes by the suffix, and knows only one for each format."""
    if (suffix := posixpath.splitext(name)[1].lower()) not in (*_SUFFIXES, ".mp4", ".webm"):
        kind = mime.partition(";")[0].strip()
        suffix = mimetypes.guess_extension(kind) or f".{kind.rpartition('/')[2].removeprefix('x-')}"
    return f"audio{_KNOWN_AS.get(suffix, suffix)}"
