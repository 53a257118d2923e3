"""Lists, a page at a time."""

from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import BaseModel, Field

PAGE_SIZE = 50
Id = Annotated[int, Field(ge=0, lt=1 << 63)]  # what a database can compare
Limit = Annotated[int, Field(ge=1, le=200)]


class Page[T](BaseModel):
    items: list[T]
    next: str | None = Field(default=None, description="Send it as `cursor` for the next page. Null on the last.")


def paged[T](found: Sequence[T], limit: int, cursor: Callable[[T], object]) -> Page[T]:
    """`found` was fetched with `limit + 1`, which tells whether there is more."""
    return Page(items=list(found[:limit]), next=str(cursor(found[limit - 1])) if len(found) > limit else None)
