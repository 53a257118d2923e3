"""Telegram, through the Bot API and long polling."""

import sys

# The SDK loads cryptography if it finds it, which is 8 MB for Telegram Passport alone.
if _unused := "cryptography" not in sys.modules:
    sys.modules["cryptography"] = None  # type: ignore[assignment]
try:
    from channels.telegram.channel import Telegram
finally:
    if _unused:
        del sys.modules["cryptography"]

__all__ = ["Telegram"]
