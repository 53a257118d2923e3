"""Each format's lines of text, in reading order. Tables come out as CSV."""

import csv
import io
import posixpath
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from typing import Any, BinaryIO

from agent.documents.limits import DocumentError

ENCRYPTED = "The document is encrypted; send a copy without a password"
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_TEXTS = (f"{_W}t", "{http://schemas.openxmlformats.org/officeDocument/2006/math}t")
_STRICT = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
_WORD_MARKS = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}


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
            except (PdfReadError, LookupError, ValueError, TypeError, AttributeError, NotImplementedError):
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

    # Word's ids for styles differ by language, and their names do not.
    names = {style.get(f"{_W}styleId"): _value(style, "name").lower() for part in parts("styles") for style in part}
    levels = {f"heading {level}": "#" * level + " " for level in range(1, 7)}
    if (document := next(parts("document"), None)) is None:
        raise DocumentError("The document is damaged: its main part is missing")
    yield from _blocks(document, {style: levels[name] for style, name in names.items() if name in levels})
    for kind in ("header", "footer", "footnotes", "endnotes", "comments"):
        if lines := [line for part in parts(kind) for line in _blocks(part, {})]:
            yield from (f"## {kind.capitalize()}", *lines)


def _value(element: Any, *path: str) -> str:
    found = element.find("/".join(_W + name for name in path))
    return "" if found is None else str(found.get(f"{_W}val", ""))


def _blocks(parent: Any, marks: dict[str, str]) -> Iterator[str]:
    """From the XML, because python-docx leaves out tracked insertions and text boxes, and refuses many sound files."""
    for child in parent:
        if child.tag == f"{_W}tr":
            yield _row(" ".join(_blocks(cell, {})) for cell in _cells(child))
        elif child.tag != f"{_W}p":
            yield from _blocks(child, marks)
        elif text := "".join(_runs(child)).strip():
            listed = child.find(f"{_W}pPr/{_W}numPr") is not None
            yield marks.get(_value(child, "pPr", "pStyle"), "- " if listed else "") + text


def _cells(row: Any) -> Iterator[Any]:
    for cell in row.iter(f"{_W}tc"):
        if next(cell.iterancestors(f"{_W}tr")) is row:  # and not one of a table within it
            yield cell
            yield from [()] * (min(int(_value(cell, "tcPr", "gridSpan") or 1), 64) - 1)


def _runs(parent: Any) -> Iterator[str]:
    for child in parent:
        if child.tag in _TEXTS:
            yield child.text or ""
        elif child.tag not in (f"{_W}pPr", f"{_W}del", f"{_W}moveFrom", _FALLBACK):
            yield "\n" if child.tag == f"{_W}p" else _WORD_MARKS.get(child.tag, "")
            yield from _runs(child)


def slides(file: BinaryIO) -> Iterator[str]:
    from pptx import Presentation

    for number, slide in enumerate(Presentation(file).slides, 1):
        yield f"## Slide {number}"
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
    except (ValueError, NotImplementedError):  # python-pptx knows only the common kinds
        yield "(a chart whose figures cannot be read)"


def workbook(file: BinaryIO) -> Iterator[str]:
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    # A file that a script wrote has formulas without results, which would otherwise look like empty cells.
    results, formulas = (load_workbook(file, read_only=True, data_only=only) for only in (True, False))
    for sheet, written in zip(results.worksheets, formulas.worksheets, strict=True):
        yield f"## Sheet {sheet.title}" + ("" if sheet.sheet_state == "visible" else " (hidden)")
        for each in (sheet, written):
            each.reset_dimensions()  # many programs state a wrong size
        skipped = 0
        for number, (row, sources) in enumerate(zip(sheet.rows, written.values, strict=True), 1):
            cells = [_cell(cell, source) for cell, source in zip(row, sources, strict=True)]
            while cells and cells[-1] == "":
                cells.pop()
            if cells:
                yield from [""] * skipped if skipped < 10 else [f"(empty until row {number})"]
                yield _row(cells)
            skipped = 0 if cells else skipped + 1


def _cell(cell: Any, source: Any) -> object:
    match cell.value:
        case None:
            # "str" marks a formula whose result is empty text.
            return "" if source is None or cell.data_type == "str" else getattr(source, "text", source)
        case datetime() as moment if moment.time() == time():
            return moment.date()
        case float() | int() as number if cell.number_format.endswith("0%"):
            return f"{number * 100:.15g}%"
        case int() as number if cell.data_type == "n" and set(cell.number_format) == {"0"}:  # such as a postcode
            return f"{number:0{len(cell.number_format)}}"
        case float() as number:
            return f"{number:.15g}"  # all the digits that Excel shows
    return cell.value
