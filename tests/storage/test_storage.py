import asyncio

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from storage import accounts, codes, conversations, inbox, outbox, pairings, people, turns
from storage.database import StorageError, open_database
from storage.migrate import migrate
from storage.tables import metadata


def account(db, platform="telegram", bot="1", team="", workspace=""):
    return accounts.register(
        db, platform=platform, bot_id=bot, team=team, name=platform, workspace=workspace, command_prefix="/"
    )


def chat(db):
    found = conversations.enter(db, account(db).id, "c", "", user_id=None, route="", addressed_at=1)
    return conversations.get(db, found)


def say(db, key, user="ana", kind="message", body=None, **options):
    here = chat(db)
    known = people.find(db, here.account, user)
    person = known.person if known else people.add(db, here.account, user, user)
    return inbox.add(db, (here.account.id, "c", key), here.id, person.id, kind, body or {}, **options)


async def test_the_migrations_make_the_schema(db):
    await db.write(metadata.drop_all)
    await db.write(lambda db: db.execute(text("DELETE FROM alembic_version")))
    await db.write(migrate)
    assert await db.read(lambda db: compare_metadata(MigrationContext.configure(db), metadata)) == []


async def test_a_newer_schema_is_refused(database_url, tmp_path):
    db = await open_database(database_url, tmp_path / "db")
    await db.write(lambda db: db.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    await db.close()
    with pytest.raises(StorageError, match="newer release"):
        await open_database(database_url, tmp_path / "db")


async def test_a_failed_write_undoes_only_itself(db):
    def half(db):
        say(db, "lost")
        raise ValueError

    await db.write(say, "first")
    results = await asyncio.gather(db.write(say, "a"), db.write(half), db.write(say, "b"), return_exceptions=True)
    assert isinstance(results[1], ValueError)
    assert await db.read(inbox.count_waiting, results[0].conversation_id) == 3


async def test_a_message_is_stored_once(db):
    await db.write(say, "m1")
    with pytest.raises(IntegrityError):
        await db.write(say, "m1")


async def test_any_text_can_be_stored(db):
    row = await db.write(say, "m\0", user="nul\0 half \ud83d", body={"text": "nul\0 half \ud83d 汉"})
    assert (await db.read(inbox.get, row.id)).body == {"text": "nul\0 half ? 汉"}


async def test_the_head_is_one_persons_run_of_messages(db):
    script = [("ana", "message"), ("ana", "message"), ("bo", "message"), ("bo", "command"), ("bo", "message")]
    rows = [await db.write(say, str(key), user, kind) for key, (user, kind) in enumerate(script)]
    heads = []
    while head := await db.read(inbox.head, rows[0].conversation_id):
        heads.append([rows.index(row) for row in head])
        await db.write(inbox.mark, head, "done")
    assert heads == [[0, 1], [2], [3], [4]]


async def test_a_conversation_has_one_running_turn(db):
    row = await db.write(say, "m")
    thread = await db.write(conversations.new_thread, row.conversation_id)
    start = (turns.start, row.conversation_id, thread, row.person_id, row.id)
    first = await db.write(*start)
    with pytest.raises(IntegrityError):
        await db.write(*start)
    await db.write(turns.finish, first.id, "answered")
    assert (await db.write(*start)) == await db.read(turns.running, row.conversation_id)


async def test_the_window_only_moves_forward(db):
    row = await db.write(say, "m")
    thread = await db.write(conversations.new_thread, row.conversation_id)
    turn = await db.write(turns.start, row.conversation_id, thread, row.person_id, row.id)
    await db.write(turns.append, turn, [("user", {"n": n}) for n in range(4)])
    ids = [entry.id for entry in await db.read(turns.entries, thread, 0)]
    await db.write(turns.add_summary, thread, turn.id, {"n": 4, "through": ids[1]})
    await db.write(turns.add_summary, thread, turn.id, {"n": 5, "through": ids[0]})
    assert [entry.body["n"] for entry in await db.read(turns.entries, thread, 0)] == [2, 3, 4, 5]


async def test_only_the_newest_overheard_lines_are_kept(db):
    def crowd(db):
        for n in range(120):
            row = say(db, str(n), kind="overheard", body={"n": n}, state="overheard")
            inbox.trim_overheard(db, row.conversation_id)
        return inbox.in_state(db, row.conversation_id, "overheard")

    assert [row.body["n"] for row in await db.write(crowd)] == list(range(70, 120))
    assert await db.write(inbox.prune, 1e12) == 120


async def test_the_outbox_keeps_order_and_passes_dead_letters(db):
    here = await db.write(chat)
    for n in range(3):
        await db.write(outbox.add, here, None, {"n": n})
    head = (outbox.head, here.account.id, "c")
    await db.write(outbox.failed, await db.read(*head), "502", "pending")
    assert (await db.read(*head)).body == {"n": 0}
    await db.write(outbox.failed, await db.read(*head), "blocked", "dead")
    await db.write(outbox.part_sent, (await db.read(*head)).id, 1, "m", last=True)
    assert (await db.read(*head)).body == {"n": 2}
    assert [row.error for row in await db.read(outbox.newest_dead, None, 5)] == ["blocked"]


async def test_each_further_team_gets_its_own_workspace(db):
    made = [
        await db.write(account, *args)
        for args in [
            ("telegram", "1"),
            ("telegram", "2"),
            ("slack", "a", "T1"),
            ("slack", "b", "T2"),
            ("slack", "c", "T2"),
        ]
    ]
    default, other = made[0].workspace_id, made[3].workspace_id
    assert default != other
    assert [each.workspace_id for each in made] == [default, default, default, other, other]


async def test_a_code_works_once(db):
    code = await db.write(codes.issue, "admin", 60)
    assert [await db.write(codes.redeem, code.lower(), "admin") for _ in range(2)] == [True, False]
    assert not await db.write(codes.redeem, await db.write(codes.issue, "admin", -1), "admin")


async def test_a_stranger_has_one_pairing_code(db, monkeypatch):
    here = await db.write(chat)
    ask = (pairings.ask, here.account.id, "7", "Ana", "en", here.id)
    code = await db.write(*ask)
    assert await db.write(*ask) is None
    monkeypatch.setattr(pairings, "REMIND_AFTER", -1)
    assert await db.write(*ask) == code
