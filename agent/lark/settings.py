"""The `lark` section of config.yaml."""

from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from agent.section import Section

SCOPE = r"[a-z_][A-Za-z0-9_.:-]{0,99}"  # counted, \w would compile to 8 MB
_ACCOUNTS = {"feishu": "https://accounts.feishu.cn", "lark": "https://accounts.larksuite.com"}


class LarkSettings(Section):
    app_id: str = Field(default="", pattern=r"^[A-Za-z0-9_-]*$")  # empty: it is off
    app_secret: SecretStr = SecretStr("")
    brand: Literal["feishu", "lark"] = "feishu"
    scopes: list[Annotated[str, Field(pattern=f"^{SCOPE}$")]] = Field(default=[])  # asked of everyone
    program: str = "lark-cli"
    timeout: float = Field(default=120, gt=0)  # seconds for one command
    accounts_url: str | None = Field(default=None, pattern=r"^https?://[^\s/@]+$")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.app_id) != bool(self.app_secret):
            raise ValueError("app_id and app_secret are both needed")
        return self

    @property
    def accounts(self) -> str:
        return self.accounts_url or _ACCOUNTS[self.brand]
