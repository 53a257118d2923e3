"""The ways back to a chat, kept with each message so that they outlast a restart."""

import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from typing import NamedTuple

import orjson
from cryptography.fernet import Fernet, InvalidToken

from channels.messages import Address

MARGIN_SECONDS = 30


class Route(NamedTuple):
    staff_id: str = ""  # the lasting address of a private chat; people outside the organisation have none
    webhook: str = ""  # empty once it has expired


class Routes:
    """Whoever holds a webhook can speak as the bot, so it is stored encrypted."""

    def __init__(self, secret: str) -> None:
        self._cipher = Fernet(urlsafe_b64encode(sha256(b"reply address " + secret.encode()).digest()))

    def write(self, route: Route, expires: float) -> str:
        return orjson.dumps([route.staff_id, expires, self._cipher.encrypt(route.webhook.encode()).decode()]).decode()

    def read(self, to: Address) -> Route:
        if not (stored := to.latest_route or to.route):
            return Route()
        staff_id, expires, sealed = orjson.loads(stored)
        if expires - time.time() < MARGIN_SECONDS:
            return Route(staff_id)
        try:
            return Route(staff_id, self._cipher.decrypt(sealed).decode())
        except InvalidToken:  # client_secret has changed
            return Route(staff_id)
