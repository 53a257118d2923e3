"""A member's web chat is theirs as much as their chat on a platform is."""

from tests.harness import reply, until


async def test_a_member_has_their_memory_and_reminders_in_the_web_chat(serve, telegram, model, client_for):
    hub = await serve(telegram)
    await reply(telegram, "1", "/memory add Allergic to peanuts")
    [member] = hub.rows("SELECT id FROM people WHERE name = 'Person1'")
    client = await client_for(hub, member["id"])
    path = f"/api/v1/threads/{(await client.post('/api/v1/threads', json={})).json()['id']}/messages"

    async def shows(text):
        return text in (await client.get(path)).text

    for text, expected in (("what am I allergic to? ref1x", "ack1x"), ("/remind in 1s tea time", "tea time")):
        await client.post(path, json={"text": text})
        await until(lambda: shows(expected))  # noqa: B023
    assert "peanuts" in model.calls[0].text()
    assert await until(lambda: hub.rows("SELECT 1 FROM schedule_runs WHERE state = 'ran'"))
