"""Skills, and people's drafts of them."""

from datetime import datetime

from pydantic import BaseModel, Field

from hub.api.types.managing import Line, Order, Switch


class Skill(BaseModel):
    name: str
    description: str
    origin: str = Field(description="built-in, installed, workspace or own")
    on: bool = Field(description="Whether the agent may use it for you now.")
    disabled: bool = Field(description="Switched off for everyone.")
    needs: list[str] = Field(description="What it requires that is not set up.")


class SkillSwitch(Switch):
    everyone: bool = Field(default=False, description="For the whole installation. Only its owner may.")


class Finding(BaseModel):
    critical: bool
    text: str


class Draft(BaseModel):
    id: int
    name: str
    author: str
    state: str = Field(description="draft, approved or rejected")
    for_workspace: bool
    created_at: datetime


class Review(Draft):
    findings: list[Finding]
    replaces: bool = Field(description="An installed or built-in skill has this name.")
    files: dict[str, str | None] = Field(description="By path. Null for a file that is too long or not text.")


class Verdict(Order):
    approve: bool
    workspace: bool = Field(default=False, description="For everyone in its workspace, not only its author.")


class Repository(Order):
    url: Line = Field(description="An https:// git URL, with #branch for a branch.")
    only: list[Line] = Field(default=[], max_length=200)
    replace: bool = False


class Installation(BaseModel):
    installed: bool = Field(description="False if a finding is critical. Then none of the skills was installed.")
    findings: dict[str, list[Finding]] = Field(description="By skill.")
