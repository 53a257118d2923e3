"""Slack, over Socket Mode."""

from channels.slack.adapter import Slack

__all__ = ["Slack"]
