"""API tokens and the audit log."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: str = Field(min_length=1, max_length=80, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$", description="What it is for.")
    days: int | None = Field(default=None, ge=1, le=3650, description="Until it expires. Null is never.")


class Token(BaseModel):
    id: int
    name: str
    person: str
    created_at: datetime
    used_at: datetime | None = Field(description="To within an hour.")
    expires_at: datetime | None


class NewToken(Token):
    token: str = Field(description="Shown only this once.")


class AuditEntry(BaseModel):
    id: int
    at: datetime
    workspace: str
    person_id: int
    person: str
    action: str
    subject: str
