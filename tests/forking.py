"""Runs `hubbub` in a fork of a process that has imported its large libraries, which saves most of a second each time.

Hubbub's own modules are still imported afresh.
"""

import asyncio
import multiprocessing
import os
import sys

LIBRARIES = [
    *("aiohttp", "fastapi", "jinja2", "langchain_core.language_models.chat_models", "langgraph.pregel", "ruamel.yaml"),
    *("sqlalchemy.dialects.sqlite", "sqlalchemy.ext.asyncio", "structlog", "telegram", "typer", "uvicorn", "uvloop"),
]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(LIBRARIES)


def _become(command, env, streams):
    os.setsid()
    os.environ.clear()
    os.environ.update(env)
    for number, (name, path) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), number)
        setattr(sys, name, os.fdopen(number, "w" if number else "r", 1, "utf-8", "backslashreplace", closefd=False))
    sys.argv, sys.orig_argv, sys.dont_write_bytecode = [*command], [sys.executable, *command], False
    from hub.cli.app import app

    app()


class Fork:
    """As much of asyncio's `Process` as the tests use."""

    @classmethod
    async def start(cls, command, env, streams):
        """`streams` are the paths of its input, output and error output."""
        fork = cls()
        fork._process = _context.Process(target=_become, args=(command, env, streams))
        await asyncio.to_thread(fork._process.start)
        fork.pid = fork._process.pid
        return fork

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.01)
        return self.returncode
