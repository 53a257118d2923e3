"""Turn a Markdown outline into a PowerPoint deck."""

import argparse
import sys
from pathlib import Path

_SHARED = Path(__file__).parent.parent.parent / "report" / "scripts"
if not _SHARED.is_dir():
    sys.exit("The slides skill reads Markdown with the report skill, which is switched off. Switch it on.")
sys.path.append(str(_SHARED))

import markup  # noqa: E402
import outline  # noqa: E402
from deck import Deck  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outline", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    if arguments.output.suffix != ".pptx":
        raise markup.BadInput("The output's name must end in .pptx.")
    text = markup.read(arguments.outline)
    slides = outline.parse(text)
    deck = Deck(arguments.outline.parent, markup.east_asian(text))
    for slide in slides:
        before = len(deck.file.slides)
        try:
            deck.add(slide)
        except markup.BadInput as error:
            raise markup.BadInput(f"In {slide.title[:60]!r}: {error}") from None
        if (count := len(deck.file.slides) - before) > 1:
            print(f"{slide.title!r} took {count} slides. Cut it down if it should be one.")
    about = deck.file.core_properties
    about.title, about.author, about.last_modified_by, about.comments = slides[0].title[:255], "", "", ""
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    deck.file.save(arguments.output)
    print(f"Saved {arguments.output} with {len(deck.file.slides)} slides.")


if __name__ == "__main__":
    markup.run(main)
