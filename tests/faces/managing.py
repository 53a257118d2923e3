"""A small team for the management tests."""

from tests.harness import reply

API = "/api/v1"


async def ok(request):
    response = await request
    assert response.is_success, response.text
    return response.json() if response.content else None


async def items(client, path, **params):
    return (await ok(client.get(f"{API}{path}", params=params)))["items"]


async def person_id(owner, user):
    return (await items(owner, "/people", q=user))[0]["id"]


async def team(hub, telegram, client_for):
    """Clients for the owner, for Telegram's user 1 as an admin, and for its users 2 and 3 as members."""
    await reply(telegram, "1", f"/start {hub.service.admin_code}")
    for user in "23":
        await reply(telegram, user, "/status")
    owner = await client_for(hub)
    return owner, *[await client_for(hub, await person_id(owner, user)) for user in "123"]


async def actions(owner):
    return [entry["action"] for entry in await items(owner, "/audit")]
