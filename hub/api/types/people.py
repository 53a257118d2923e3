"""People, and strangers who ask to be let in."""

from typing import Literal

from pydantic import BaseModel, Field

from hub.api.types.managing import Order

Role = Literal["admin", "member", "guest"]


class Amount(BaseModel):
    tokens: int | None
    cost: dict[str, float] = Field(description="By currency.")


class Budget(Order):
    """For one day. Where it is null, the one in config.yaml holds."""

    tokens: int | None = Field(default=None, ge=0, le=10**15)
    cost: float | None = Field(default=None, ge=0, le=10**12, allow_inf_nan=False)
    currency: str = Field(default="USD", pattern=r"^[A-Za-z]{3}$")


class Person(BaseModel):
    id: int
    name: str
    role: Role
    owner: bool
    paired: bool
    workspace: str
    accounts: list[str] = Field(description="Each linked account: its platform and user id.")
    today: Amount
    month: Amount = Field(description="Spent in the last 30 days.")
    limit: Amount = Field(description="The daily budget in force.")
    budget: Budget = Field(description="What an admin has set for this person alone.")


class NewRole(Order):
    role: Role = "member"


class Pairing(BaseModel):
    code: str
    name: str
    channel: str
    user_id: str
