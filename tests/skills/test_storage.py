from storage import accounts, conversations, people, skills


async def test_switches_and_versions(db):
    account = await db.write(
        accounts.register, platform="telegram", bot_id="1", team="", name="t", workspace="", command_prefix="/"
    )
    ada, bob = [(await db.write(people.add, account, name, name)).id for name in ("ada", "bob")]
    chat = await db.write(conversations.enter, account.id, "7", "", user_id="ada", route="", addressed_at=0)
    for name, on in (("a", False), ("a", False), ("b", False), ("b", True)):
        await db.write(skills.switch, ada, name, on=on)
    assert await db.read(skills.switched_off) == {ada: {"a"}}

    first, again, second, bobs = [
        await db.write(skills.add, account.workspace_id, person, chat, "notes", digest)
        for person, digest in ((ada, "x"), (ada, "x"), (ada, "y"), (bob, "z"))
    ]
    assert again == first
    assert await db.read(skills.history, ada) == [first, second]
    assert await db.read(skills.waiting, account.workspace_id) == [second, bobs]
    assert await db.read(skills.waiting, account.workspace_id + 1) == []

    for version in (first, bobs):
        await db.write(skills.approve, version, ada, for_workspace=True)
    live = [(each.id, each.for_owner, each.for_workspace) for each in await db.read(skills.live)]
    assert live == [(first.id, True, False), (bobs.id, True, True)]
    await db.write(skills.reject, bobs, ada)
    assert [each.id for each in await db.read(skills.live)] == [first.id]
