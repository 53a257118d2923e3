"""`hubbub serve`."""

import asyncio
import gc
import os
import signal
import sys
from contextlib import suppress

import uvloop

from hub.home import Home

# Libraries that we need load these if they can, and never use them here: 10 MB.
UNWANTED = ("rich", "pygments", "psutil", "opentelemetry", "charset_normalizer", "httpx2")


def run(home: Home, only: str | None, port: int | None) -> None:
    gc.disable()  # importing makes a million objects and no garbage
    inherited = dict(os.environ)  # before .env is added to it
    if uvloop.run(_serve(home, only, port)):
        os.execve(sys.executable, sys.orig_argv, inherited)


async def _serve(home: Home, only: str | None, port: int | None) -> bool:
    """True if it must start again, because the rest of its cluster has taken over from it."""
    unloaded = [name for name in UNWANTED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]
    try:
        from hub import logs
        from hub.service import Service
    finally:
        for name in unloaded:
            del sys.modules[name]

    logs.configure("info")
    service = Service(home, only=only, port=port)
    settings = service.config.settings
    logs.configure(settings.logging.level, settings.logging.format)
    loop = asyncio.get_running_loop()
    signals = (signal.SIGINT, signal.SIGTERM)

    def started() -> None:
        gc.freeze()
        gc.set_threshold(5000)  # the default would collect several times in each turn
        gc.enable()
        lines = [f"Hubbub is running. Health: {service.server.url}/healthz"]
        if service.peers:
            lines.append(f"Other processes on this database: {service.peers}")
        if service.first_link:
            link = service.server.sign_in_link(service.first_link)
            lines.append(f"Open this one-time link to set up the console: {link}")
        else:
            lines.append(f"Console: {service.server.public_url or service.server.url}")
        if not settings.models:
            lines.append("No model yet: use the console or `hubbub setup`, or set OPENAI_API_KEY or ANTHROPIC_API_KEY.")
        if not settings.channels:
            lines.append("No channel yet: use the console or `hubbub setup`. `hubbub chat` works without one.")
        if service.admin_code:
            lines.append(f"To become the admin, send the bot this one-time code: {service.admin_code}")
        print(*lines, sep="\n", flush=True)

    def drain() -> None:
        print("Finishing the answers in progress. Signal again to stop at once; nothing is lost.", flush=True)
        service.stop(service.server.drain_seconds)
        for number in signals:
            loop.add_signal_handler(number, running.cancel)

    running = asyncio.create_task(service.run(started))
    for number in signals:
        loop.add_signal_handler(number, drain)
    with suppress(asyncio.CancelledError):
        await running
    return service.shut_out
