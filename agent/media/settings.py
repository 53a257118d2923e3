"""The `media` section of config.yaml."""

from pydantic import BaseModel, ConfigDict, Field, SecretStr


class Provider(BaseModel):
    """A server that speaks OpenAI's images or videos API."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    model: str = Field(min_length=1)
    base_url: str = Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")
    api_key: SecretStr | None = None
    price: float | None = Field(default=None, ge=0)  # of one result, for the budgets
    currency: str = Field(default="USD", pattern="^[A-Z]{3}$")
    timeout: float = Field(default=600, gt=0)  # seconds, from the request to the end of the download


class MediaSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    image: Provider | None = None
    video: Provider | None = None
