"""What an adapter offers the hub, and what the hub offers it.

An adapter translates, declares what it can do and classifies errors. Access, retries, pacing,
splitting and reconnecting belong to the hub.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Protocol

import aiohttp

from channels.errors import Rejected
from channels.markdown import Document
from channels.messages import Address, Attachment, Inbound, Part, Preview, Sender, Upload
from channels.settings import ChannelSettings


class Rate(NamedTuple):
    """At most `calls` at once, refilled evenly over `seconds`."""

    calls: int
    seconds: float


class Streaming(Enum):
    NONE = auto()
    DRAFT = auto()  # vanishes by itself
    MESSAGE = auto()  # stays in the chat until the answer replaces it


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    max_text: int  # in the unit of Channel.measure
    max_upload: int = 0  # bytes; 0 if files cannot be sent
    max_download: int = 100 << 20
    buttons: bool = False
    max_parts: int = 0  # where sends are rationed: a longer answer goes as a file, and a backlog is merged
    idempotent_seconds: float = 0  # for how long a send or a first preview that repeats a key shows once
    reads_back: bool = False  # find_sent works
    push: bool = True  # false if a send can be Parked
    command_prefix: str = "/"  # the spelling that works everywhere on this platform
    chat_rate: Rate | None = None
    group_rate: Rate | None = None  # defaults to chat_rate
    account_rate: Rate | None = None
    preview_rate: Rate | None = None  # one budget for all of the account's previews
    free_updates: bool = False  # changing a preview does not count against the chat's rate
    preview_seconds: float = 1.0
    group_preview_seconds: float = 3.0
    typing_seconds: float = 0  # how often to repeat `typing`; 0 if there is no such signal


class Identity(NamedTuple):
    id: str  # the bot's lasting id: another id is another account
    name: str
    team: str = ""  # set where user ids mean something only inside one team or app


class Advice(NamedTuple):
    problem: str
    fix: str


class MenuItem(NamedTuple):
    name: str
    description: str


class Seen(NamedTuple):
    """A conversation with the bot, and when its newest stored message was sent."""

    chat: str
    topic: str
    group: bool
    sent_at: float


class Inbox(Protocol):
    async def accept(self, *messages: Inbound, state: Mapping[str, str] | None = None) -> list[bool]:
        """Store the messages and the adapter's `state` in one commit. Acknowledge only after this returns.

        Calls are stored in the order in which they were made, and repeats are dropped. While the
        database is down this waits. It returns, for each message, whether its sender is admitted.
        """

    async def state(self) -> dict[str, str]:
        """Everything stored through `accept`, such as cursors."""

    async def conversations(self, since: float) -> list[Seen]:
        """Where the bot was addressed since that time, newest first: the places to catch up on."""

    async def moved(self, old_chat: str, new_chat: str) -> None:
        """The platform gave a chat a new id."""

    def connected(self) -> None:
        """Messages can arrive now. The channel shows as up until `listen` ends."""


class Operator(Protocol):
    """The person running `hubbub setup`."""

    def tell(self, text: str) -> None: ...

    def show_qr(self, content: str) -> None: ...

    def ask(self, question: str) -> str: ...


class Channel[S: ChannelSettings](ABC):
    """One account on one platform. Methods raise the errors in channels.errors."""

    title: ClassVar[str]
    settings_model: ClassVar[type[ChannelSettings]]
    setup_steps: ClassVar[str]  # Markdown that `hubbub setup` shows before it asks for credentials
    exclusive: ClassVar[bool] = False  # even `identify` pushes another process off the account
    capabilities: Capabilities
    # Opens a session for addresses that a stranger chose: public ones with TLS only. Set by the hub before `listen`.
    guarded: Callable[[], aiohttp.ClientSession]

    def __init__(self, settings: S, http: aiohttp.ClientSession) -> None:
        """`http` carries the proxy and CA settings, so every request and socket goes through it."""
        self.settings = settings
        self.http = http

    @classmethod
    async def sign_in(cls, given: Mapping[str, Any], http: aiohttp.ClientSession, operator: Operator) -> dict[str, Any]:
        """Obtain settings that nobody can simply type, as by a QR login. `hubbub setup` asks for the rest."""
        return {}

    @abstractmethod
    async def identify(self) -> Identity:
        """Check the credentials and say who we are. It succeeds before anything else is called."""

    @abstractmethod
    async def listen(self, inbox: Inbox) -> None:
        """Hold one connection, catching up on what was missed, and clean it up when cancelled.

        Return when the platform asks for a new connection, and raise when it is lost or deaf.
        """

    @abstractmethod
    def measure(self, document: Document) -> int:
        """The document's size once rendered, in the unit that the platform limits."""

    @abstractmethod
    async def send(self, to: Address, part: Part) -> str:
        """Make one attempt. Returns the platform's id for the message, if it gives one."""

    async def send_file(self, to: Address, upload: Upload) -> str:
        raise Rejected(f"{self.title} takes no files")

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        raise Rejected(f"{self.title} serves no files")

    async def find_sent(self, to: Address, key: str, since: float) -> str | None:
        """Read the chat back for the part, upload or preview with this key. Returns its id or handle."""
        raise Rejected(f"{self.title} cannot read a chat back")

    def streaming(self, to: Address) -> Streaming:
        return Streaming.NONE

    async def preview(self, to: Address, preview: Preview) -> str:
        """Show or update an answer in progress. Returns a handle that still works after a restart."""
        raise Rejected(f"{self.title} shows no previews")

    def mirror(self, chat: str, text: str, status: str) -> None:
        """Told of every change to an answer in progress, at once. For a channel that shows it in this process."""
        return

    async def typing(self, to: Address) -> None:
        return None

    async def look_up(self, sender: Sender) -> Sender:
        """Fill in the name and locale, where messages do not carry them. The hub caches the result."""
        return sender

    async def complete(self, message: Inbound) -> Inbound:
        """Fetch what a stored message lacks: a quote that has an `id`, or the name of an attachment that has none.

        The hub looks for a quote that still has its `id` among the messages that it has stored itself.
        """
        return message

    async def publish_menu(self, menus: Mapping[str, Sequence[MenuItem]]) -> None:
        """Offer the commands in the platform's menu. Keyed by language, the default first."""
        return

    async def diagnose(self) -> list[Advice]:
        """What `hubbub doctor` should say beyond bad credentials. It must not disturb a running listener."""
        return []
