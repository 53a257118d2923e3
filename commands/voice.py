"""What the bot itself says, in the reader's language and with the platform's command spelling."""

import gettext
import io
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

LANGUAGES = {"en": "English", "zh": "中文"}


def language_of(*locales: str) -> str:
    """The first of these, such as zh-Hans, that Hubbub speaks."""
    return next((code for locale in locales if (code := re.split("[-_]", locale.lower())[0]) in LANGUAGES), "en")


def later(message: str) -> str:
    """Marks a message for the catalogues where it is defined before its reader is known."""
    return message


def literal(value: object) -> str:
    """Markdown that shows the value as it is, on one line."""
    return re.sub(r"[\\`*\[\]<>&~|]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


@cache
def _catalogue(language: str) -> gettext.NullTranslations:
    if language == "en":  # the source's own
        return gettext.NullTranslations()
    from babel.messages import mofile, pofile

    compiled = io.BytesIO()
    mofile.write_mo(compiled, pofile.read_po(io.BytesIO(files("commands").joinpath(f"{language}.po").read_bytes())))
    return gettext.GNUTranslations(io.BytesIO(compiled.getvalue()))


@dataclass(frozen=True, slots=True)
class Voice:
    language: str
    prefix: str = "/"

    def say(self, message: str, **values: object) -> str:
        """Translate and fill in. `{p}` is the command prefix, and values stay text."""
        filled = {name: literal(value) for name, value in values.items()}
        return _catalogue(self.language).gettext(message).format(p=self.prefix, **filled)
