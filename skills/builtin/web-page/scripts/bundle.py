"""Check a page, and write it as one file with its styles, scripts, data and pictures inside."""

import argparse
import base64
import json
import mimetypes
import re
import sys
from collections import Counter
from html import escape
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

MAX_BYTES = 20 << 20
# The browser then enforces what no check of the source can: the page loads nothing and sends nothing.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:; "
    "media-src data: blob:; font-src data:; form-action 'none'; base-uri 'none'"
)
_START = f'<!doctype html>\n<meta charset="utf-8">\n<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
_UNSAFE = {
    r"\.(inner|outer)HTML\s*\+?=(?!=)|insertAdjacentHTML|document\.write": "turns text into markup; use textContent",
    r"\beval\(|new Function\(": "runs text as code",
    r"\bfetch\(|XMLHttpRequest|new WebSocket|(?m:^\s*import\b.*['\"])": "needs the network; embed the data",
}


class Bundler(HTMLParser):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.parts = [_START]
        self.faults: list[str] = []
        self._folder, self._size = folder, 0
        self._open = ""  # script, json or style, while inside one
        self._ids: Counter[str] = Counter()
        self._anchors: set[str] = set()
        self._lacking = {"title": "a <title>", "viewport": 'a <meta name="viewport">'}

    def _fault(self, text: str) -> None:
        self.faults.append(f"Line {self.getpos()[0]}: {text}")

    def _read(self, url: str, folder: Path) -> bytes:
        parts = urlsplit(url)
        path = folder / unquote(parts.path)
        if parts.scheme or parts.netloc:
            self._fault(f"{url} is on the web. Use a local file, or write it into the page.")
        elif not path.is_file():
            self._fault(f"{url} is not a file.")
        elif self._size + path.stat().st_size > MAX_BYTES:
            self._fault(f"{url} takes the page past {MAX_BYTES >> 20} MB.")
        else:
            self._size += path.stat().st_size
            return path.read_bytes()
        return b""

    def _embedded(self, url: str, folder: Path) -> str:
        if url.startswith(("data:", "#")):
            return url
        kind = mimetypes.guess_type(urlsplit(url).path)[0] or "application/octet-stream"
        return f"data:{kind};base64,{base64.b64encode(self._read(url, folder)).decode()}"

    def _style(self, css: str, folder: Path) -> str:
        if "@import" in css:
            self._fault("@import is not followed. Use a <link> to a local file.")
        urls = r"""url\(\s*(?:"([^"]*)"|'([^']*)'|([^)\s]*))\s*\)"""
        css = re.sub(urls, lambda match: f'url("{self._embedded("".join(match.groups("")), folder)}")', css)
        return css.replace("</", r"<\/")

    def _script(self, code: str) -> str:
        if self._open == "json":
            try:
                json.loads(code)
            except ValueError as error:
                self._fault(f"the data is not JSON: {error}")
            return code.replace("<", r"\u003c")  # so that no text in it can end the element
        for pattern, fault in _UNSAFE.items():
            if found := re.search(pattern, code):
                self._fault(f"the script has {found[0].strip()}, which {fault}.")
        return re.sub("(?i)<(?=/script|!--)", r"\\x3c", code)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]], end: str = ">") -> None:
        given, content = {name: value or "" for name, value in attrs}, ""
        self._lacking.pop(given.get("name", "") if tag == "meta" else tag, None)
        self._ids.update([given["id"]] if "id" in given else [])
        href = given.get("href", "")
        if tag in ("iframe", "object", "embed") or "srcset" in given:
            self._fault(f"this <{tag}> would load another file.")
        if tag == "img" and "alt" not in given:
            self._fault("an <img> has no alt text.")
        if tag in ("script", "style"):
            self._open = "json" if "json" in given.get("type", "") else tag
            if "src" in given and (code := self._read(given.pop("src"), self._folder)):
                content = self._script(code.decode("utf-8-sig"))
        elif tag == "link" and given.get("rel") == "stylesheet":
            css = self._style(self._read(href, self._folder).decode("utf-8-sig"), (self._folder / href).parent)
            tag, given, content = "style", {"media": given.get("media", "all")}, f"{css}</style>"
        elif tag == "a" and href.startswith("#"):
            self._anchors.add(unquote(href[1:]))
        elif tag == "a" and href and not re.match("https?:|mailto:|tel:", href):
            self._fault(f"the link to {href} will not work from a single file.")
        for name in given.keys() & {"src", "poster", *(["href"] if tag in ("link", "image") else [])}:
            given[name] = self._embedded(given[name], self._folder)
        if "style" in given:
            given["style"] = self._style(given["style"], self._folder)
        attributes = "".join(f' {name}="{escape(value)}"' for name, value in given.items())
        self.parts.append(f"<{tag}{attributes}{end}{content}")

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs, ">" if tag == "link" else "/>")

    def handle_endtag(self, tag: str) -> None:
        self._open = ""
        self.parts.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        if not self._open or not data.strip():
            self.parts.append(escape(data, quote=False))
        else:
            self.parts.append(self._style(data, self._folder) if self._open == "style" else self._script(data))

    def close(self) -> None:
        super().close()
        self.faults += [f"A <{self._open}> is never closed."] if self._open else []
        self.faults += [f"The page needs {what}." for what in self._lacking.values()]
        self.faults += [f"The id {name!r} is used {count} times." for name, count in self._ids.items() if count > 1]
        self.faults += [f"A link to #{name} has no target." for name in sorted(self._anchors - {"", "top", *self._ids})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    bundler = Bundler(arguments.page.parent)
    bundler.feed(arguments.page.read_text("utf-8-sig"))
    bundler.close()
    if bundler.faults:
        sys.exit("\n".join(["Nothing was written. Fix these:", *bundler.faults]))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text("".join(bundler.parts), "utf-8")
    print(f"Saved {arguments.output} ({arguments.output.stat().st_size:,} bytes).")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"Nothing was written. {error}")
