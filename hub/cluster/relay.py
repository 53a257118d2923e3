"""Takes an answer in progress from the process that writes it to the ones that show it."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any

from hub.delivery.previews import Previewer
from hub.direct import Direct
from hub.links import Link, Links
from hub.records import Recipient
from storage.accounts import Account
from storage.conversations import Conversation
from storage.news import MISSED, News

OpenHere = Callable[[Link, Recipient, int], Previewer]


class Relays:
    def __init__(self, news: News, links: Links, open_here: OpenHere) -> None:
        self._links, self._open_here = links, open_here
        self._open: dict[str, Previewer] = {}
        self._pass_on = news.everywhere("preview", self._act)
        news.on(MISSED, self._close_all)

    def open(self, link: Link, to: Recipient, epoch: int) -> Previewer:
        if link.held and not isinstance(link.channel, Direct):  # whose followers may be on any process
            return self._open_here(link, to, epoch)
        return _Relay(self._pass_on, to, epoch)

    def _act(self, key: str, verb: str, *args: Any) -> None:
        if verb == "open":
            epoch, (*place, account), *rest = args
            link = self._links.by_account.get(account[0])
            if link and (link.held or isinstance(link.channel, Direct)):
                to = Recipient(Conversation._make([*place, Account._make(account)]), *rest)
                self._open[key] = self._open_here(link, to, epoch)
        elif previews := self._open.pop(key, None) if verb == "close" else self._open.get(key):
            getattr(previews, verb)(*args)

    def _close_all(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _Relay:
    def __init__(self, pass_on: Callable[..., None], to: Recipient, epoch: int) -> None:
        self._pass_on, self._key, self._text = pass_on, f"{to.conversation.id}.{epoch}", ""
        pass_on(self._key, "open", epoch, *astuple(to))

    def show(self, text: str) -> None:
        if self._text and text.startswith(self._text):
            self._pass_on(self._key, "extend", text[len(self._text) :])
        else:
            self._pass_on(self._key, "show", text)
        self._text = text

    def working(self, tools: Sequence[str]) -> None:
        self._pass_on(self._key, "working", tools)

    def plan(self, steps: Sequence[str], done: int) -> None:
        self._pass_on(self._key, "plan", steps, done)

    def next_bubble(self) -> None:
        self._text = ""
        self._pass_on(self._key, "next_bubble")

    def close(self) -> None:
        self._pass_on(self._key, "close")
