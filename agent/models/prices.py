"""What a request cost."""

import asyncio
import importlib
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agent.contract import Usage
from agent.settings import Price


class Prices:
    """The model's own `price`, or else the list that comes with genai-prices. Nothing is fetched."""

    def __init__(self, name: str, base_url: str | None, own: Price | None) -> None:
        self._name, self._own = name, own
        # The host decides where it is a known one; behind a gateway the name alone must do.
        self._look_ups: list[dict[str, Any]] = [{"provider_api_url": base_url}, {}] if base_url else [{}]

    async def priced(self, usage: Usage, cache_writes: int = 0) -> Usage:
        """`cache_writes` are those of its input tokens that the provider stored, which Anthropic charges more for."""
        if own := self._own:
            cached = usage.cached_tokens * (own.input if own.cached is None else own.cached)
            cost = (usage.input_tokens - usage.cached_tokens) * own.input + cached + usage.output_tokens * own.output
            return replace(usage, cost=cost / 1e6, currency=own.currency)
        if self._look_ups and "genai_prices" not in sys.modules:
            await asyncio.to_thread(importlib.import_module, "genai_prices")
        for look_up in list(self._look_ups):
            from genai_prices import Usage as Tokens
            from genai_prices import calc_price

            tokens = Tokens(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=cache_writes,
            )
            with suppress(LookupError):
                return replace(usage, cost=float(calc_price(tokens, self._name, **look_up).total_price), currency="USD")
            self._look_ups.remove(look_up)
        return usage
