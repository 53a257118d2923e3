"""Shares the conversations out through one DBOS queue. A workflow holds a conversation while its lane has work.

DBOS keeps to its own threads and event loop, since it would replace our loop's executor with an unbounded one.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import psycopg
from dbos import DBOS, DBOSConfig
from dbos._error import DBOSException
from sqlalchemy import create_engine

from storage import engine
from storage.postgres import CONNECT_SECONDS, IS_MEMBER, STATEMENT_SECONDS, Postgres

POLL_SECONDS = 0.25  # behind the notifications
STOP_SECONDS = 2  # it has no heartbeat by then


class Engine:
    def __init__(self, db: Postgres, hold: Callable[[int], Coroutine[Any, Any, None]]) -> None:
        self._db, self._hold, self._loop = db, hold, asyncio.get_running_loop()
        self._sessions = create_engine("postgresql+psycopg://", creator=self._connect, pool_size=4, max_overflow=0)
        self._closed = False
        self._polling: list[threading.Event] = []

    def _connect(self) -> psycopg.Connection[Any]:
        """Under the same fence as our own sessions. DBOS retries a database's errors for ever, but not these."""
        if self._closed:
            raise RuntimeError("Hubbub is stopping")
        session = psycopg.connect(
            self._db.url,
            application_name=self._db.process,
            connect_timeout=CONNECT_SECONDS,
            keepalives_idle=CONNECT_SECONDS,
            tcp_user_timeout=1000 * STATEMENT_SECONDS,
        )
        if not session.execute(IS_MEMBER).fetchone():
            session.close()
            raise RuntimeError("the other processes have taken over from this one")
        session.commit()
        return session

    async def start(self, most: int, *, works: bool) -> None:
        await asyncio.to_thread(self._launch, most, works=works)

    def _launch(self, most: int, *, works: bool) -> None:
        logging.getLogger("dbos").handlers = [logging.NullHandler()]  # so that it logs through our redaction
        config = DBOSConfig(
            name="hubbub",
            system_database_engine=self._sessions,
            executor_id=self._db.process,
            application_version=engine.VERSION,
            log_level="WARNING",
            max_executor_threads=8,
        )
        self._polling = DBOS(config=config).background_thread_stop_events

        # The queue sets aside a turn that keeps crashing, whereas DBOS would drop the whole conversation.
        @DBOS.workflow(name=engine.WORKFLOW, max_recovery_attempts=None)
        async def drain(conversation_id: int) -> None:
            if task := asyncio.current_task():  # it ends once DBOS has freed the partition
                task.add_done_callback(lambda _: self.wake())
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._hold(conversation_id), self._loop))

        DBOS.listen_queues([engine.QUEUE] if works else [])
        DBOS.launch()
        DBOS.register_queue(
            engine.QUEUE, partition_concurrency=1, worker_concurrency=most, polling_interval_sec=POLL_SECONDS
        )

    def wake(self) -> None:
        with suppress(DBOSException):  # not started, or not one that works
            DBOS.wake_queue(engine.QUEUE)

    def take_no_more(self) -> None:
        for event in self._polling:
            event.set()

    async def recover(self, process: str) -> None:
        await asyncio.to_thread(DBOS.recover_workflows, [process])

    async def delete(self, workflows: list[str]) -> None:
        await asyncio.to_thread(DBOS.delete_workflows, workflows)

    async def close(self) -> None:
        self._closed = True
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(DBOS.destroy, destroy_registry=True), STOP_SECONDS)
        self._sessions.dispose()
