"""What `hubbub setup` and the console share: a change to the settings that is saved only once it has been checked."""

import asyncio
import os
import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import aiohttp
from pydantic import SecretStr

from channels.contract import Channel, Operator
from hub import logs
from hub.config.reading import ANTHROPIC, OPENAI, environment, implied_by, read_document, read_settings
from hub.config.saving import save, stamps
from hub.config.schema import Settings
from hub.home import Home
from hub.network import open_session

HOSTED = {"openai": OPENAI, "anthropic": ANTHROPIC}
SERVERS = {
    "deepseek": "https://api.deepseek.com/v1",
    "ollama": "http://localhost:11434/v1",
    "llama.cpp": "http://localhost:8080/v1",
    "vllm": "http://localhost:8000/v1",
    "other": "https://openrouter.ai/api/v1",
}
NO_KEY = "none"  # a server's key is never left out, or the client would send it $OPENAI_API_KEY
ASSUMED_WINDOW = 32768


def variable_for(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).upper()


class Draft:
    def __init__(self, home: Home) -> None:
        self.home, self._secrets = home, dict[str, str]()
        self._read_at, self.env = stamps(home), environment(home)
        os.environ.update({name: value for name, value in self.env.items() if name.upper().endswith("_PROXY")})
        self.document = read_document(home)
        self._written = {*self.document}
        # Writing a section would otherwise switch off what the environment had set up.
        for section, implied in implied_by(self.env).items():
            if self.document.get(section) is None:
                self.document[section] = deepcopy(implied)

    def keep(self, variable: str, value: str) -> str:
        """Put a secret in .env, and return the reference that config.yaml holds in its place."""
        variable = variable_for(variable)
        self._secrets[variable] = self.env[variable] = value
        logs.hide_secrets_in(SecretStr(value))
        return f"${variable}"

    def settings(self) -> Settings:
        return read_settings(self.home, self.env, self.document)

    def save(self) -> None:
        for section, implied in implied_by(self.env).items():
            if not (self.document[section] or implied or section in self._written):
                del self.document[section]
        save(self.home, self.document, self._secrets, self._read_at)


async def offered_models(base_url: str, key: str) -> dict[str, int | None]:
    """The server's models, with their context windows where it says them."""
    try:
        async with open_session() as http, asyncio.timeout(10):
            response = await http.get(f"{base_url}/models", headers={"Authorization": f"Bearer {key}"})
            return {
                each["id"]: each.get("context_length") or each.get("max_model_len") or each.get("meta", {}).get("n_ctx")
                for each in (await response.json())["data"]
            }
    except aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError, AttributeError:
        return {}  # the check that follows says what is wrong


async def sign_in(kind: type[Channel[Any]], given: Mapping[str, Any], operator: Operator) -> dict[str, Any]:
    async with open_session(given.get("proxy"), given.get("ca_file")) as http:
        return await kind.sign_in(given, http, operator)
