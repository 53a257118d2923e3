import pytest

from tests import chaos
from tests.programs import running_postgres


@pytest.mark.timeout(300)
@pytest.mark.parametrize("on_postgres", [False, True])
async def test_nothing_is_lost_reordered_or_doubled(tmp_path, on_postgres):
    size = {"messages": 200, "threads": 20, "rate": 25, "pause": 1, "seed": 1}
    if on_postgres:
        with running_postgres() as postgres:  # its own, since it is made to crash
            found = await chaos.run(tmp_path / "home", postgres, **size)
    else:
        found = await chaos.run(tmp_path / "home", None, **size)
    assert found["kill -9"]
    assert found["take-overs from a dead one"] + found["take-overs from a frozen process"] >= on_postgres
    assert {what: found[what] for what in chaos.FAULTS if found[what]} == {}
