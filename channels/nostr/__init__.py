"""Nostr: Buzz channels, and NIP-17 private messages on ordinary relays."""

from channels.nostr.channel import Nostr

__all__ = ["Nostr"]
