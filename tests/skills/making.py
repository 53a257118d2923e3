"""Skills for tests to install, and turns in which to try them."""

from tests.harness import reply
from tests.simulators.model import Answer


def skill_text(name, description="Does a thing.", body="Follow these steps.", front=""):
    return f"---\nname: {name}\ndescription: {description}\n{front}\n---\n{body}\n"


def make_skill(root, name, files=None, **parts):
    for path, text in {"SKILL.md": skill_text(name, **parts), **(files or {})}.items():
        (root / name / path).parent.mkdir(parents=True, exist_ok=True)
        (root / name / path).write_text(text)
    return root / name


async def serve_with(serve, telegram, skills, **config):
    """A service with these skills copied into its folder by hand."""
    hub = await serve(telegram, start=False, **config)
    for name, parts in skills.items():
        make_skill(hub.home / "skills", name, **parts)
    await hub.start()
    await hub.connected()
    return hub


async def turn(telegram, model, *calls, text="go", chat="7", user=None):
    """A turn in which the model makes these calls, one a step. Returns its last request."""
    model.play(*(Answer(tool=call) for call in calls), Answer("Done."))
    assert await reply(telegram, chat, text, user) == "Done."
    return model.calls[-1]
