"""Reads a form as one of the API's types."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hub.api.errors import invalid

M = TypeVar("M", bound=BaseModel)


def parsed(kind: type[M], typed: Mapping[str, Any]) -> M:
    """An empty field is one that was left out. Raises a Problem that names the field."""
    try:
        return kind.model_validate({name: value for name, value in typed.items() if value != ""})
    except ValidationError as error:
        raise invalid(error.errors()) from None
