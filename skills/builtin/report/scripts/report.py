"""Check a Markdown report's citations, and write it as .docx or .html."""

import argparse
from importlib import import_module
from pathlib import Path

import citations
import markup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("markdown", type=Path)
    parser.add_argument("outputs", nargs="*", type=Path, help="with none, the report is only checked")
    arguments = parser.parse_args()
    if any(path.suffix not in (".docx", ".html") for path in arguments.outputs):
        raise markup.BadInput("An output's name must end in .docx or .html.")
    report = citations.parse(markup.read(arguments.markdown))
    print(f"Every citation has a source ({len(report.sources)} in all).")
    for path in arguments.outputs:
        path.parent.mkdir(parents=True, exist_ok=True)
        import_module(f"as_{path.suffix[1:]}").write(report, arguments.markdown.parent, path)
        print(f"Saved {path}")


if __name__ == "__main__":
    markup.run(main)
