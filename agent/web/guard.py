"""Which addresses a fetch may connect to."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from agent.tools.base import ToolError
from agent.web.settings import WebSettings

Address = IPv4Address | IPv6Address
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Some versions of Python call these global. The last is Azure's service for its own machines.
_SPECIAL = [ip_network(net) for net in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16")]
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".localdomain")


class WebError(ToolError):
    """A fetch or a search failed. The message names the cause, and holds no text from the far end."""


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _SPECIAL)


def spelled_address(host: str) -> Address | None:
    """The address that a host stands for without DNS, also in old forms such as 0x7f.1."""
    with suppress(OSError, ValueError):
        return ip_address(host if ":" in host else socket.inet_aton(host.rstrip(".")))
    return None


def is_listed(url: URL, allowed: Sequence[str]) -> bool:
    names = {url.host, url.host_subcomponent, f"{url.host_subcomponent}:{url.port}"}
    return any(entry.lower() in names for entry in allowed)


def may_reach(address: Address, allowed: Sequence[str]) -> bool:
    for entry in allowed:
        with suppress(ValueError):  # it is a name
            if address in ip_network(entry, strict=False):
                return True
    return is_public(address)


async def checked_addresses(url: URL, settings: WebSettings, *, proxied: bool) -> list[Address]:
    """Where the host is, or nothing if that is left to the proxy. Raises WebError if it may not be reached."""
    host, listed = url.raw_host or "", is_listed(url, settings.allowed_hosts)
    refusal = WebError("That host is on a private network. An admin can list it in web.allowed_hosts")
    if spelled := spelled_address(host):
        addresses = [spelled]
    elif proxied and (listed or settings.proxy_resolves):
        if not listed and ("." not in host.rstrip(".") or host.rstrip(".").endswith(_LOCAL_NAMES)):
            raise refusal
        return []
    else:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
        except OSError, UnicodeError:
            hint = ". If only the proxy can look up names, an admin can set web.proxy_resolves" * proxied
            raise WebError(f"That host was not found{hint}") from None
        addresses = [ip_address(where[0]) for *_, where in found]
    if not (listed or all(may_reach(address, settings.allowed_hosts) for address in addresses)):
        raise refusal
    return addresses


class Pinned(AbstractResolver):
    """Connects to the very addresses that were checked, so that a second DNS answer cannot differ."""

    def __init__(self, addresses: Sequence[Address]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        families = {4: socket.AF_INET, 6: socket.AF_INET6}
        return [
            ResolveResult(hostname=host, host=str(each), port=port, family=families[each.version], proto=0, flags=0)
            for each in self._addresses
        ]

    async def close(self) -> None:
        pass
