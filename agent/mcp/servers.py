"""One server's entry in mcp.json, in the spellings that other programs write. Their further keys are passed over."""

import re
from difflib import get_close_matches
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, SecretStr, model_validator

PERSONAL = re.compile(r"\$\{secret:([A-Za-z_]\w*)\}")
_URL = r"^https?://\S+$"
_URL_KEYS = ("url", "serverUrl", "httpUrl", "baseUrl")
_KINDS = {"streamablehttp": "http", "remote": "http", "local": "stdio"}


class Block(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _given(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        known = {*cls.model_fields, "enabled", "disabled"}
        for key in block.keys() - known:
            if near := get_close_matches(key, known, n=1, cutoff=0.85):
                raise ValueError(f"`{key}` is unknown; did you mean `{near[0]}`?")
        return {key: value for key, value in block.items() if value is not None}


class Routing(Block):
    mode: Literal["off", "prefer"] = "prefer"
    priority: int = 0
    keywords: list[str] = []


class ToolOptions(Block):
    routing: Routing = Field(default_factory=Routing)


class OAuth(Block):
    token_url: str = Field(pattern=_URL)
    grant_type: Literal["client_credentials", "refresh_token"] = "client_credentials"
    client_id: str = ""
    client_secret: SecretStr = SecretStr("")
    refresh_token: SecretStr = SecretStr("")
    scope: str = ""
    audience: str = ""
    extra_token_params: dict[str, str] = {}
    token_field: str = "access_token"
    token_type_field: str = "token_type"
    expires_in_field: str = "expires_in"
    default_token_type: str = "Bearer"
    refresh_skew_seconds: float = 60

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needed = ["refresh_token"] if self.grant_type == "refresh_token" else ["client_id", "client_secret"]
        if not all(getattr(self, key) for key in needed):
            raise ValueError(f"the grant {self.grant_type} needs {' and '.join(needed)}")
        return self


class Server(Block):
    type: Literal["stdio", "http", "sse"]
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str = ""
    url: str = Field(default="", pattern=_URL, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    oauth: OAuth | None = None
    description: str = ""
    timeout: float | None = Field(
        default=None, gt=0, le=86_400, validation_alias=AliasChoices("tool_call_timeout", "timeout")
    )
    routing: Routing = Field(default_factory=Routing)
    tools: dict[str, ToolOptions] = {}
    only: list[str] = ["*"]
    without: list[str] = Field(default=[], validation_alias=AliasChoices("disabledTools", "excludeTools"))
    hidden: frozenset[str] = Field(default=frozenset(), repr=False)  # the secrets among its values

    @model_validator(mode="before")
    @classmethod
    def _respelled(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        url = next(filter(None, map(block.get, _URL_KEYS)), None)
        implied = "stdio" if not url else "sse" if re.search(r"/sse/?(\?|$)", str(url)) else "http"
        kind = block.get("type") or block.get("transport") or block.get("transportType") or implied
        kind = re.sub(r"[-_ ]", "", str(kind).lower())
        block = block | {"type": _KINDS.get(kind, kind), "url": url, "only": block.get("includeTools")}
        if isinstance(line := block.get("command"), list) and line:
            block |= {"command": line[0], "args": line[1:], "env": block.get("env") or block.get("environment")}
        if isinstance(block.get("tools"), list):
            block["only"] = block.pop("tools")
        if isinstance(block.get("timeout"), int | float) and block["timeout"] > 3600:  # some programs count in ms
            block["timeout"] /= 1000
        if isinstance(block.get("env"), dict):
            block["env"] = {k: str(v).lower() if isinstance(v, bool) else v for k, v in block["env"].items()}
        return block

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.command if self.type == "stdio" else self.url):
            raise ValueError(f"needs a `{'command' if self.type == 'stdio' else 'url'}`")
        if PERSONAL.search(self.model_dump_json(exclude={"env", "headers"})):
            raise ValueError("${secret:NAME} can be used only in `headers` and `env`")
        return self

    @property
    def personal(self) -> set[str]:
        """The secrets that each person must set to use it."""
        return {name for value in (*self.env.values(), *self.headers.values()) for name in PERSONAL.findall(value)}

    def with_secrets(self, secrets: dict[str, str]) -> Server:
        def fill(values: dict[str, str]) -> dict[str, str]:
            return {key: PERSONAL.sub(lambda match: secrets[match[1]], value) for key, value in values.items()}

        filled = {"env": fill(self.env), "headers": fill(self.headers), "hidden": self.hidden | {*secrets.values()}}
        return self.model_copy(update=filled)

    def routing_of(self, tool: str) -> Routing:
        own = self.tools[tool].routing.model_dump(exclude_unset=True) if tool in self.tools else {}
        return self.routing.model_copy(update=own) if own else self.routing
