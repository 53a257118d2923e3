"""Feishu and Lark, through the long connection."""

from channels.feishu.channel import Feishu

__all__ = ["Feishu"]
