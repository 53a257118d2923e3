"""The media tools."""
