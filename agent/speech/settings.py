"""The `speech` section of config.yaml."""

from typing import Literal

from pydantic import Field, SecretStr

from agent.section import Section, ServerUrl


class SpeechSettings(Section):
    kind: Literal["api", "local", "none"] = "api"
    model: str = ""  # empty: gpt-transcribe at OpenAI, whisper-1 at other servers, and small for `local`
    base_url: ServerUrl | None = None
    api_key: SecretStr | None = None
    language: str = Field(default="", pattern=r"^([a-z]{2,3})?$")  # empty: it is detected
    timeout: float = Field(default=300, gt=0)  # seconds for one recording
