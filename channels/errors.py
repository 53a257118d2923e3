"""How an adapter classifies a failure. What happens next is the hub's decision."""

from collections.abc import Iterator
from contextlib import contextmanager


class ChannelError(Exception):
    """The message is the reason that an admin will read."""


class RetryLater(ChannelError):
    """Nothing was delivered, and trying again may work. `seconds` is a wait that the platform asked for."""

    def __init__(self, reason: str, seconds: float = 0) -> None:
        super().__init__(reason)
        self.seconds = seconds


class UnknownOutcome(ChannelError):
    """The request left but no answer came, so it may have been delivered."""


class Rejected(ChannelError):
    """This request will never work."""


class Unreachable(Rejected):
    """The bot is blocked or removed, or the chat is gone: not even a notice would arrive."""


class BadMarkup(Rejected):
    """The formatting was refused; bare text may work."""


class PreviewGone(Rejected):
    """The preview cannot be changed any more; a new message may work."""


class TooLarge(Rejected):
    """The file is over the platform's limit."""


class BadCredentials(ChannelError):
    """The platform refuses this account. The reason says which setting to fix."""


class Parked(ChannelError):
    """Nothing can be sent to this chat until someone writes there again."""


class ChatMoved(ChannelError):
    def __init__(self, chat: str) -> None:
        super().__init__(f"the chat's id is now {chat}")
        self.chat = chat


@contextmanager
def recast(*kinds: type[ChannelError], into: type[ChannelError]) -> Iterator[None]:
    """For a call whose failure means something else here: a lost answer is harmless if a repeat shows nothing twice."""
    try:
        yield
    except kinds as error:
        raise into(str(error)) from None
