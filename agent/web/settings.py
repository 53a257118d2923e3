"""The `web` section of config.yaml."""

from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from agent.section import Section

# A name or an address, perhaps with a port; or a network.
Host = Annotated[str, Field(pattern=r"^([\w.-]+|\[?[0-9A-Fa-f:.]+\]?)(:\d+|/\d+)?$")]


class SearchSettings(Section):
    provider: Literal["ddgs", "tavily", "brave", "searxng", "infoquest"] = "ddgs"
    api_key: SecretStr = SecretStr("")
    base_url: str | None = Field(default=None, pattern=r"^https?://")
    max_results: int = Field(default=8, ge=1, le=20)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.provider == "ddgs" and (self.api_key or self.base_url):
            raise ValueError("set `provider` too: the default, ddgs, takes no api_key or base_url")
        if self.provider == "searxng" and not self.base_url:
            raise ValueError("searxng needs a base_url")
        if self.provider not in ("ddgs", "searxng") and not self.api_key:
            raise ValueError(f"{self.provider} needs an api_key")
        return self


class WebSettings(Section):
    search: SearchSettings = SearchSettings()
    allowed_hosts: list[Host] = Field(default=[])  # private ones that may be fetched
    proxy_resolves: bool = False  # names cannot be looked up here, and the proxy keeps private hosts out
    timeout: float = Field(default=30, gt=0)
    max_megabytes: int = Field(default=20, ge=1)
