import pytest
from sqlalchemy import JSON, Boolean, Column, Integer, MetaData, Table, bindparam, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from storage.tables.columns import Prose

serials = iter(range(1000))
things = Table(
    "things",
    MetaData(),
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Prose, unique=True),
    Column("body", JSON, default={"tags": []}),
    Column("ripe", Boolean, default=False),
    Column("serial", Integer, default=lambda: next(serials)),
)
ADD = insert(things).returning(things)
THIS = things.c.id == bindparam("thing")
STEPS = [
    (ADD, {"id": 1, "name": "plum\0 \ud800"}),
    (ADD, [{"id": 2, "name": None, "body": {"名": [1.5, None]}, "ripe": True}]),
    (select(things.c.name, things.c.body, things.c.ripe).where(things.c.id > 0).order_by(things.c.id), None),
    (select(things.c.body).where(things.c.id.in_(bindparam("ids", expanding=True))), {"ids": [2]}),
    (select(select(things).where(THIS).exists().label("found"), func.coalesce(None, 7).label("seven")), {"thing": 3}),
    (update(things).where(THIS).returning(things.c.ripe), {"thing": 1, "ripe": True}),
    (delete(things).returning(things.c.id), {}),
]


async def test_a_statement_gives_the_same_however_often_it_has_run(db):
    def run(db):
        rows = [db.execute(*step).mappings().all() for step in STEPS]
        return [[dict(row) for row in found] for found in rows]

    await db.write(things.create)
    try:
        runs = [await db.write(run) for _ in range(3)]
    finally:
        await db.write(things.drop)
    made = [rows[step][0].pop("serial") for rows in runs for step in (0, 1)]
    assert made == [*range(made[0], made[0] + 6)]
    assert runs[0][2] == [
        {"name": "plum ?", "body": {"tags": []}, "ripe": False},
        {"name": None, "body": {"名": [1.5, None]}, "ripe": True},
    ]
    assert repr(runs[0]) == repr(runs[1]) == repr(runs[2])


@pytest.mark.parametrize("database_url", [None])
async def test_an_error_is_sqlalchemys_and_holds_no_values(db):
    await db.write(things.create)
    await db.write(lambda db: db.execute(ADD, {"id": 1, "name": "private"}).all())
    with pytest.raises(IntegrityError, match="UNIQUE") as refused:
        await db.write(lambda db: db.execute(ADD, {"id": 2, "name": "private"}))
    assert "private" not in str(refused.value)
