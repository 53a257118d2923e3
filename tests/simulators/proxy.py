"""A forward proxy on loopback that speaks HTTP, CONNECT and SOCKS5, and reaches only loopback."""

import asyncio
import socket
import struct
from contextlib import suppress
from urllib.parse import urlsplit

import psutil


class Proxy:
    def __init__(self):
        self.targets = []  # (host, port) of each connection
        self._own_ports = set()
        self._writers = set()

    async def start(self):
        self._server = await asyncio.start_server(self._attend, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def stop(self):
        self._server.close()
        for writer in self._writers:
            writer.close()

    def bypassed(self):
        """This process's open connections to a proxied server that the proxy did not make."""
        ports = {port for _, port in self.targets}
        connections = psutil.Process().net_connections("tcp")
        return [c for c in connections if c.raddr and c.raddr.port in ports and c.laddr.port not in self._own_ports]

    async def _attend(self, reader, writer):
        self._writers.add(writer)
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            first = await reader.readexactly(1)
            host, port, greeting, head = await (
                self._socks(reader, writer) if first == b"\5" else self._http(first, reader)
            )
            assert host in ("127.0.0.1", "localhost")
            self.targets.append((host, port))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            self._writers.add(far_writer)
            self._own_ports.add(far_writer.get_extra_info("sockname")[1])
            writer.write(greeting)
            far_writer.write(head)
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        writer.close()

    @staticmethod
    async def _http(first, reader):
        head = first + await reader.readuntil(b"\r\n\r\n")
        method, target, _ = head.decode("latin-1").split(" ", 2)
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        return url.hostname, url.port, *((b"HTTP/1.1 200 OK\r\n\r\n", b"") if method == "CONNECT" else (b"", head))

    @staticmethod
    async def _socks(reader, writer):
        await reader.readexactly((await reader.readexactly(1))[0])
        writer.write(b"\5\0")
        if (await reader.readexactly(4))[3] == 1:
            host = socket.inet_ntoa(await reader.readexactly(4))
        else:
            host = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
        return host, *struct.unpack("!H", await reader.readexactly(2)), b"\5\0\0\1" + bytes(6), b""

    @staticmethod
    async def _pump(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()
