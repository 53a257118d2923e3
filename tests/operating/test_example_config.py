import re
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from hub.config.reading import read_document, read_settings
from hub.config.schema import Settings, adapter, platforms
from hub.home import Home

EXAMPLE = (Path(__file__).parents[2] / "deploy/config.example.yaml").read_text()


def loaded(folder, text):
    (home := Home(folder)).config.write_text(text)
    env = dict.fromkeys(re.findall(r"\$(\w+)", text), "1" * 64) if text != EXAMPLE else {}
    return read_settings(home, env | {"DATABASE_URL": "postgresql://db/hubbub"}, read_document(home))


def keys_of(kind):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield from ((name, *below) for below in [(), *keys_of(field.annotation)])
    for each in get_args(kind):
        yield from keys_of(each)


def keys_given(value):
    if isinstance(value, BaseModel):
        for name in value.model_fields_set:
            yield from ((name, *below) for below in [(), *keys_given(getattr(value, name))])
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from keys_given(each)


def test_as_it_stands_it_has_the_defaults_and_needs_no_variable(tmp_path):
    assert loaded(tmp_path, EXAMPLE).model_dump() == Settings().model_dump()


def test_with_its_examples_it_loads_and_has_every_key(tmp_path):
    """Add a new setting to deploy/config.example.yaml."""
    settings = loaded(tmp_path, re.sub("(?m)^#:", "", EXAMPLE))
    own = {entry for entry in platforms() if adapter(entry).__module__.startswith("channels.")}
    wanted = {
        *keys_of(Settings),
        *(("channels", *key) for each in own for key in keys_of(adapter(each).settings_model)),
    }
    shown_once = {"media": ("video", "image"), "tracing": ("langsmith", "langfuse", "monocle", "opentelemetry")}

    def folded(keys):
        return {(key[0], *key[2:]) if key[2:] and key[1] in shown_once.get(key[0], ()) else key for key in keys}

    assert folded(wanted) - folded(keys_given(settings)) == set()
    assert own <= {channel.platform for channel in settings.channels.values()}
