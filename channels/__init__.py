"""The message types, the channel contract, Markdown renderers and one adapter per platform."""
