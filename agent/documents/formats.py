"""Each format's lines of text, in reading order. Tables come out as CSV."""

import csv
import io
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from typing import Any, BinaryIO

from agent.documents.limits import DocumentError

ENCRYPTED = "The document is encrypted; send a copy without a password"
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_TEXTS = (f"{_W}t", f"{_M}t")
# Without these, a half reads as 12 and ten to the sixth as 106.
_MATHS = {f"{_M}num": "({})", f"{_M}den": "/({})", f"{_M}sup": "^({})", f"{_M}rad": "√({})", f"{_M}d": "({})"}
_NOTES = {f"{_W}{kind}{end}": kind for kind in ("footnote", "endnote", "comment") for end in ("", "Reference")}
_HIDDEN_ROW = re.compile(rb'<row r="(\d+)"[^>]* hidden="(?:1|true)"')
_PERCENT = re.compile(r"[0#] ?%")
_STRICT = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
_WORD_MARKS = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}
_ROMAN = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def _row(cells: Iterable[object]) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def pdf(file: BinaryIO) -> Iterator[str]:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError, LimitReachedError, PdfReadError

    try:
        for number, page in enumerate(PdfReader(file).pages, 1):
            yield f"## Page {number}"
            try:
                yield page.extract_text().strip() or "(no text: this page is blank, or a scan or picture)"
                yield from _filled_in(page)
            except PdfReadError, LookupError, ValueError, TypeError, AttributeError, NotImplementedError:
                yield "(this page is damaged)"
    except FileNotDecryptedError:
        raise DocumentError(ENCRYPTED) from None
    except LimitReachedError as error:
        raise DocumentError(f"The document expands too far ({error})") from None


def _filled_in(page: Any) -> Iterator[str]:
    """A form's answers and readers' comments, which are no part of a page's own text."""
    for note in (each.get_object() for each in page.annotations or ()):
        field = note["/Parent"] if "/V" not in note and "/Parent" in note else note
        if note.get("/Subtype") == "/Widget" and "/V" in field and field["/V"]:
            name = next((field[key] for key in ("/TU", "/T") if key in field), "")
            yield f"Field {name}: {str(field['/V']).removeprefix('/')}"
        elif note.get("/Subtype") not in ("/Link", "/Popup") and "/Contents" in note and note["/Contents"]:
            yield f"Comment: {note['/Contents']}"


def word(file: BinaryIO) -> Iterator[str]:
    from lxml import etree  # type: ignore[import-untyped]

    archive, parser = zipfile.ZipFile(file), etree.XMLParser(resolve_entities=False)

    def parts(kind: str) -> Iterator[Any]:
        """Such as word/footer1.xml and word/footer2.xml."""
        for name in sorted(archive.namelist()):
            if posixpath.splitext(name)[0].rstrip("0123456789") == f"word/{kind}" and name.endswith(".xml"):
                yield etree.fromstring(archive.read(name).replace(_STRICT, _W[1:-1].encode()), parser)

    marks = _Marks(next(parts("styles"), ()), next(parts("numbering"), ()))
    if (document := next(parts("document"), None)) is None:
        raise DocumentError("The document is damaged: its main part is missing")
    yield from _blocks(document, marks)
    for kind in ("header", "footer", "footnotes", "endnotes", "comments"):
        if lines := [line for part in parts(kind) for line in _blocks(part, marks)]:
            yield from (f"## {kind.capitalize()}", *lines)


def _value(element: Any, *path: str) -> str:
    found = element.find("/".join(_W + name for name in path))
    return "" if found is None else str(found.get(f"{_W}val", ""))


def _numeral(count: int, style: str) -> str:
    """Styles other than letters and Roman numerals come out in digits."""
    if style.endswith("Letter") and 0 < count <= 26:
        text = chr(ord("a") + count - 1)
    else:
        text = "x" * (count // 10) + _ROMAN[count % 10] if style.endswith("Roman") and 0 < count < 40 else str(count)
    return text.upper() if style.startswith("upper") else text


class _Marks:
    """What stands before each paragraph. People cite a clause by its number, which Word counts and does not store."""

    def __init__(self, styles: Any, numbering: Any) -> None:
        self._styles = {style.get(f"{_W}styleId"): style for style in styles}
        self._lists = {each.get(f"{_W}numId"): each for each in numbering if each.tag == f"{_W}num"}
        self._levels = {each.get(f"{_W}abstractNumId"): each.findall(f"{_W}lvl") for each in numbering}
        self._counts: dict[str, list[int]] = {}  # by definition, as lists that share one count on

    def before(self, paragraph: Any) -> str:
        line = [paragraph, style := self._styles.get(_value(paragraph, "pPr", "pStyle"), paragraph)]
        while (base := self._styles.get(_value(line[-1], "basedOn"), style)) not in line:
            line.append(base)
        heading = re.fullmatch("heading ([1-6])", _value(style, "name").lower())  # its id differs by language
        name, depth = (next(filter(None, (_value(e, "pPr", "numPr", k) for e in line)), "") for k in ("numId", "ilvl"))
        deleted = paragraph.find(f"{_W}pPr/{_W}rPr/{_W}del") is not None
        label = self._count(self._lists[name], int(depth or 0)) if name in self._lists and not deleted else ""
        return "".join(f"{part} " for part in (heading and "#" * int(heading[1]), label) if part)

    def _count(self, listed: Any, depth: int) -> str:
        levels = self._levels.get(definition := _value(listed, "abstractNumId"), [])[: depth + 1]
        if len(levels) <= depth or _value(levels[-1], "numFmt") == "bullet":
            return "-"
        before = self._counts.get(definition, [])[: depth + 1]
        counts = self._counts[definition] = before + [int(_value(each, "start") or 0) for each in levels[len(before) :]]
        if (restart := listed.find(f"{_W}lvlOverride[@{_W}ilvl='{depth}']/{_W}startOverride")) is not None:
            counts[-1] = int(restart.get(f"{_W}val"))
            restart.getparent().remove(restart)  # it holds for the list's first item
        elif len(before) > depth:
            counts[-1] += 1
        label, in_digits = _value(levels[-1], "lvlText"), levels[-1].find(f"{_W}isLgl") is not None
        for place, (count, level) in enumerate(zip(counts, levels, strict=True), 1):
            label = label.replace(f"%{place}", _numeral(count, "" if in_digits else _value(level, "numFmt")))
        return label


def _blocks(parent: Any, marks: _Marks) -> Iterator[str]:
    """From the XML, because python-docx leaves out tracked insertions and text boxes, and refuses many sound files."""
    for child in parent:
        if child.tag == f"{_W}tr":
            yield _row(" ".join(_blocks(cell, marks)) for cell in _cells(child))
        elif child.tag in _NOTES:
            if text := " ".join(_blocks(child, marks)):
                yield f"{_anchor(child)} {text}"
        elif child.tag != f"{_W}p":
            yield from _blocks(child, marks)
        else:
            mark = marks.before(child)  # an empty paragraph takes a number too
            if text := "".join(_runs(child)).strip():
                yield mark + text


def _cells(row: Any) -> Iterator[Any]:
    for cell in row.iter(f"{_W}tc"):
        if next(cell.iterancestors(f"{_W}tr")) is row:  # and not one of a table within it
            yield cell
            yield from [()] * (min(int(_value(cell, "tcPr", "gridSpan") or 1), 64) - 1)


def _runs(parent: Any) -> Iterator[str]:
    for child in parent:
        if child.tag in _TEXTS:
            yield child.text or ""
        elif child.tag in _NOTES:
            yield _anchor(child)
        elif child.tag not in (f"{_W}pPr", f"{_W}del", f"{_W}moveFrom", _FALLBACK):
            yield "\n" if child.tag == f"{_W}p" else _WORD_MARKS.get(child.tag, "")
            text = "".join(_runs(child))
            yield _shape(child).format(text) if text.strip() else text


def _anchor(note: Any) -> str:
    return f"[{_NOTES[note.tag]} {note.get(f'{_W}id')}]"


def _shape(element: Any) -> str:
    for look in element[0] if len(element) and element[0].tag == f"{_W}rPr" else ():
        if look.tag in (f"{_W}strike", f"{_W}dstrike") and look.get(f"{_W}val") not in ("0", "false", "off"):
            return "~~{}~~"
        if look.get(f"{_W}val") == "superscript":
            return "^({})"
    return _MATHS.get(element.tag, "{}")


def slides(file: BinaryIO) -> Iterator[str]:
    from pptx import Presentation

    for number, slide in enumerate(Presentation(file).slides, 1):
        yield f"## Slide {number}" + (" (hidden)" if slide.element.get("show") in ("0", "false") else "")
        for look, shape in (("@baseline > 0", "^({})"), ("@strike != 'noStrike'", "~~{}~~")):
            for run in slide.element.xpath(f".//a:r[a:rPr[{look}]]"):
                run.text = shape.format(run.text)
        yield from _shapes(slide.shapes)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) is not None and notes.text:
            yield f"Notes: {notes.text}"


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        yield from _shapes(getattr(shape, "shapes", ()))
        if shape.has_text_frame and shape.text_frame.text:
            yield shape.text_frame.text.replace("\v", "\n")
        elif getattr(shape, "has_table", False):
            yield from (_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _chart(chart: Any) -> Iterator[str]:
    try:
        for plot in chart.plots:
            yield _row(["Chart", *plot.categories])
            yield from (_row([series.name, *series.values]) for series in plot.series)
    except ValueError, NotImplementedError:  # python-pptx knows only the common kinds
        yield "(a chart whose figures cannot be read)"


def workbook(file: BinaryIO) -> Iterator[str]:
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    # A file that a script wrote has formulas without results, which would otherwise look like empty cells.
    results, formulas = (load_workbook(file, read_only=True, data_only=only) for only in (True, False))
    for sheet, written in zip(results.worksheets, formulas.worksheets, strict=True):
        yield f"## Sheet {sheet.title}" + ("" if sheet.sheet_state == "visible" else " (hidden)")
        for each in (sheet, written):
            each.reset_dimensions()  # many programs state a wrong size
        skipped, hidden = 0, set(map(int, _HIDDEN_ROW.findall(sheet._get_source().read())))  # openpyxl does not say
        for number, (row, sources) in enumerate(zip(sheet.rows, written.values, strict=True), 1):
            cells = [_cell(cell, source) for cell, source in zip(row, sources, strict=True)]
            while cells and cells[-1] == "":
                cells.pop()
            if cells:
                yield from [""] * skipped if skipped < 10 else [f"(empty until row {number})"]
                yield "(hidden) " * (number in hidden) + _row(cells)
            skipped = 0 if cells else skipped + 1


def _cell(cell: Any, source: Any) -> object:
    match cell.value:
        case None:
            # "str" marks a formula whose result is empty text.
            return "" if source is None or cell.data_type == "str" else getattr(source, "text", source)
        case datetime() as moment if moment.time() == time():
            return moment.date()
        case float() | int() as number if _PERCENT.search(cell.number_format):
            return f"{number * 100:.15g}%"
        case int() as number if cell.data_type == "n" and set(cell.number_format) == {"0"}:  # such as a postcode
            return f"{number:0{len(cell.number_format)}}"
        case float() as number:
            return f"{number:.15g}"  # all the digits that Excel shows
    return cell.value
