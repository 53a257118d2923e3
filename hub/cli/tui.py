"""`hubbub tui`."""


def tui() -> None:
    """Work with the agent in a full-screen terminal."""
