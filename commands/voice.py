"""What the bot itself says, in the reader's language and with the platform's command spelling."""

import gettext
import io
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

LANGUAGES = {"en": "English", "zh": "中文"}
LOCALES = Path(__file__).with_name("locales")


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
def catalogue_of(language: str) -> gettext.NullTranslations:
    """A language's .po files, compiled on first use. English is the source's own."""
    catalogue = gettext.NullTranslations()
    for file in sorted((LOCALES / language).glob("*.po")):
        from babel.messages import mofile, pofile

        mofile.write_mo(compiled := io.BytesIO(), pofile.read_po(io.BytesIO(file.read_bytes())))
        catalogue.add_fallback(gettext.GNUTranslations(io.BytesIO(compiled.getvalue())))
    return catalogue


@dataclass(frozen=True, slots=True)
class Voice:
    language: str
    prefix: str = "/"

    def say(self, message: str, **values: object) -> str:
        """Translate and fill in. `{p}` is the command prefix, and values stay text."""
        filled = {name: literal(value) for name, value in values.items()}
        return catalogue_of(self.language).gettext(message).format(p=self.prefix, **filled)


class Refusal(ValueError):
    """Why something cannot be done, for whoever asked. The message is marked with `later`."""

    def __init__(self, message: str, **values: object) -> None:
        super().__init__(message.format(p="!", **values))
        self.message, self.values = message, values

    def told(self, voice: Voice) -> str:
        return voice.say(self.message, **self.values)
