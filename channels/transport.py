"""What a network failure means for a send, on any platform."""

from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp

from channels.errors import RetryLater, UnknownOutcome


@contextmanager
def network(peer: str) -> Iterator[None]:
    """Tell a request that never left from one that got no answer.

    aiohttp's errors can quote the URL, which may hold a token, so only their kind is passed on.
    """
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise RetryLater(f"cannot reach {peer}: {cause}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise UnknownOutcome(f"no answer from {peer}: {type(error).__name__}") from None
