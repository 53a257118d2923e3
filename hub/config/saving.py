"""Changes config.yaml and .env, keeping comments and keeping secrets out of the YAML."""

from collections.abc import Mapping
from typing import Any

from dotenv import set_key
from ruamel.yaml import YAML

from hub.home import Home


def save(home: Home, document: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
    home.make()
    if secrets:
        home.env.touch(mode=0o600)
        home.env.chmod(0o600)
    for name, value in secrets.items():
        set_key(home.env, name, value)
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    # Replaced whole, so that a running service never reads half of it.
    draft = home.config.with_suffix(".new")
    draft.touch(mode=0o600)
    yaml.dump(document, draft)
    draft.replace(home.config.resolve())
