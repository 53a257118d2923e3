import asyncio
import re
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import httpx

from hub import AsyncClient


async def test_the_demo_has_labelled_traffic_a_sign_in_link_and_leaves_nothing():
    root, printed = Path(__file__).parents[2], ""
    demo = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.demo", cwd=root, stdout=asyncio.subprocess.PIPE
    )
    try:
        while not (link := re.search(r"http://\S+/login\S+", printed)):
            line = await demo.stdout.readline()
            assert line, printed
            printed += line.decode()
        assert printed.startswith("SIMULATED")
        home = Path(re.search(r"HUBBUB_HOME=(\S+)", printed)[1])
        with closing(sqlite3.connect(home / "hubbub.db")) as db:
            assert db.execute("SELECT count(*) FROM outbox WHERE state = 'dead'").fetchone() == (1,)
            assert db.execute("SELECT name FROM people WHERE name NOT LIKE '%(simulated)'").fetchall() == [("Owner",)]
        async with httpx.AsyncClient(follow_redirects=True, timeout=60) as browser:
            assert (await browser.get(link[0])).status_code == 200
        async with AsyncClient(home) as client:
            assert [job.text for job in await client.schedules()] == ["write the stand-up notes"]
            assert "Simulated" in (await client.chat("Hello")).text
    finally:
        demo.send_signal(signal.SIGINT)
        await demo.wait()
    assert (demo.returncode, home.exists()) == (0, False)
