from tests.skills.making import serve_with, turn

NOTES = {"meeting-notes": {"description": "Tidy notes.", "body": "Use three bullets.", "files": {"a.txt": "extra"}}}


async def test_only_the_description_is_in_the_prompt_until_the_skill_is_loaded(serve, telegram, model):
    await serve_with(serve, telegram, NOTES)
    load, read = ("load_skill", {"name": "meeting-notes"}), ("read_file", {"path": "/mnt/skills/meeting-notes/a.txt"})
    last = await turn(telegram, model, load, read)
    assert "- meeting-notes: Tidy notes." in model.calls[0].text("system")
    assert "three bullets" not in model.calls[0].text()
    assert last.results[0].endswith("Use three bullets.")
    assert last.results[1] == "extra"
