"""How much a document may cost, and how one is refused."""

from agent.sandbox.apart import Refused

MAX_BYTES = 100 << 20
MAX_UNPACKED_BYTES = 500 << 20
MAX_CHARACTERS = 32 << 20
MEMORY_BYTES = 1 << 30
SECONDS = 120

DocumentError = Refused  # its message names the cause, and comes whole out of the reader's process
