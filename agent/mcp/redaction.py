"""Takes secrets out of whatever a server says."""

import base64
import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote


def spellings(secrets: Iterable[str]) -> list[str]:
    """The forms in which servers echo them, longest first."""
    forms = {
        form
        for each in filter(None, secrets)
        for form in (each, quote(each, safe=""), json.dumps(each)[1:-1], base64.b64encode(each.encode()).decode())
    }
    return sorted(forms, key=len, reverse=True)


def redacted(value: Any, forms: list[str]) -> Any:
    """Text, bytes or JSON data without them."""
    if isinstance(value, dict):
        return {redacted(key, forms): redacted(item, forms) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, forms) for item in value]
    for form in forms:
        if isinstance(value, str):
            value = value.replace(form, "[secret]")
        elif isinstance(value, bytes):
            value = value.replace(form.encode(), b"[secret]")
    return value
