"""The `media` section of config.yaml."""

from pydantic import Field, SecretStr

from agent.section import Section, ServerUrl


class Provider(Section):
    """A server that speaks OpenAI's images or videos API."""

    model: str = Field(min_length=1)
    base_url: ServerUrl
    api_key: SecretStr | None = None
    price: float | None = Field(default=None, ge=0)  # of one result, for the budgets
    currency: str = Field(default="USD", pattern="^[A-Z]{3}$")
    timeout: float = Field(default=600, gt=0)  # seconds, from the request to the end of the download


class MediaSettings(Section):
    image: Provider | None = None
    video: Provider | None = None
