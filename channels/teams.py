"""Optional parts of the channel contract, for platforms that know about teams. An adapter offers any or none."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from channels.markdown import Document

Standing = Literal["member", "outsider", "gone"]  # an outsider is a guest, or from another organisation


class Room(NamedTuple):
    chat: str
    name: str
    public: bool  # every full member of the team may read it


class Line(NamedTuple):
    id: str
    author: str
    text: str
    sent_at: float


class Installed(NamedTuple):
    credentials: dict[str, str]  # settings, by name
    installer: str  # a user's id


@runtime_checkable
class Directory(Protocol):
    """A platform that can be asked about its people, its chats and what was said there."""

    async def standings(self, users: Collection[str]) -> dict[str, Standing]: ...

    async def room(self, name_or_id: str) -> Room | None:
        """A group that the bot is in. A name may start with #."""

    async def members(self, chat: str) -> set[str]: ...

    async def private_chat(self, user: str) -> str: ...

    async def history(self, chat: str, topic: str, since: float, most: int) -> list[Line]:
        """The newest lines of one topic, or of the chat with its topics, oldest first."""


@runtime_checkable
class Whispering(Protocol):
    def aside(self, route: str) -> str:
        """The route by which a reply in a group is shown only to the person who is answered."""


class Host(Protocol):
    """What the hub does for a `Hosted` adapter."""

    async def changed(self, user: str, standing: Standing) -> None:
        """Acknowledge the news only after this returns."""

    async def home(self, user: str, chat: str) -> Sequence[tuple[str, Document]]:
        """The titled sections of a person's own page. `chat` is their private one."""


@runtime_checkable
class Hosted(Protocol):
    def attend(self, host: Host) -> None:
        """Called before `listen`."""


@runtime_checkable
class Installable(Protocol):
    """An app that further teams can install."""

    @staticmethod
    def credentials(given: Mapping[str, str]) -> dict[str, object]:
        """The settings in which another team's account differs from the first."""

    def invitation(self, state: str, back_to: str) -> str:
        """The platform's page where someone agrees to install the app."""

    async def install(self, code: str, back_to: str) -> Installed: ...
