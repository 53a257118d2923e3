"""WeChat, through Tencent's iLink bot API and long polling."""

from channels.wechat.channel import WeChat

__all__ = ["WeChat"]
