"""How much a document may cost, and how one is refused."""

from agent.sandbox.apart import Refused

MAX_BYTES = 100 << 20
MAX_UNPACKED_BYTES = 500 << 20
MAX_CHARACTERS = 32 << 20
MEMORY_BYTES = 1 << 30
SECONDS = 120


class DocumentError(Refused):
    """The document cannot be read. The message names the cause."""
