"""DingTalk, through Stream mode."""

from channels.dingtalk.channel import DingTalk

__all__ = ["DingTalk"]
