"""`python -m tests.storage.keep_release` adds a backup with the newest schema to `releases`."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from storage.secrets import Vault
from tests.harness import InProcess, reply, until
from tests.simulators.model import Answer, Model
from tests.simulators.telegram import Telegram

RELEASES = Path(__file__).with_name("releases")


async def main():
    model, telegram = Model(), Telegram()
    for server in (model, telegram):
        await server.start()
    with tempfile.TemporaryDirectory() as folder:
        hub = InProcess(Path(folder, "home"), model, [telegram], agent={"tools": {"write_*": "ask"}}, timezone="UTC")
        await hub.start()
        await hub.connected()
        await reply(telegram, "1", hub.service.admin_code)
        await reply(telegram, "1", "ref1x 你好", file=("notes.txt", b"my notes"))
        await reply(telegram, "1", "/memory add my locker code is 4417")
        await reply(telegram, "1", "/remind cron 0 9 1 1 * renew the domain")
        await reply(telegram, "9", "ref2x in a group", "2", group=True)
        await Vault(hub.service.db, hub.home).put("person:2", "KEY", "s3cret")
        model.play(Answer(tool=("write_file", {"path": "a.txt", "content": "paid"})))
        await reply(telegram, "3", "write it")
        await hub.idle()

        telegram.sends_fail_until = float("inf")
        await telegram.say("4", "4", "ref4x, answered and not delivered")
        await until(lambda: hub.rows("SELECT 1 FROM outbox WHERE failures > 0"))
        model.play(Answer("never", hold=asyncio.Event()))
        await telegram.say("5", "5", "ref5x, not answered")
        await until(lambda: "ref5x" in model.calls[-1].text())
        await hub.stop()

        _, path, _ = await hub.cli("backup", folder)
        [schema] = hub.rows("SELECT version_num FROM alembic_version")
        with Path(path.strip()).open("rb") as made, (RELEASES / f"{schema['version_num']}.tar.gz").open("xb") as kept:
            shutil.copyfileobj(made, kept)
    for server in (model, telegram):
        await server.stop()


if __name__ == "__main__":
    asyncio.run(main())
