"""Discord, through its Gateway and REST API."""

from channels.discord.channel import Discord

__all__ = ["Discord"]
