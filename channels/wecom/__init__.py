"""WeCom, through an AI bot's long connection."""

from channels.wecom.channel import WeCom

__all__ = ["WeCom"]
