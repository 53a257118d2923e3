"""The `browser` section of config.yaml."""

from pydantic import Field, SecretStr

from agent.section import Section


class BrowserSettings(Section):
    enabled: bool = False
    executable: str = ""  # if Chromium is not on PATH
    sandbox: bool = True  # Chromium's own
    cdp_url: SecretStr = SecretStr("")  # attach to this running Chrome, and start none
    max_sessions: int = Field(default=8, ge=1)
    idle_minutes: float = Field(default=15, gt=0)
