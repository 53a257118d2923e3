"""Voice notes into text."""
