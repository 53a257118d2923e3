import httpx
import pytest

from storage import people, tokens


@pytest.fixture
async def client_for():
    """`await client_for(hub)` calls the API as the owner, and `await client_for(hub, person_id)` as someone else."""
    opened = []

    async def make(hub, person_id=None):
        db = hub.service.db
        token = await db.write(tokens.issue, "api", person_id or await db.read(people.owner_id))
        url = hub.service.config.settings.server.url
        opened.append(
            client := httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        )
        client.token = token
        return client

    yield make
    for client in opened:
        await client.aclose()
