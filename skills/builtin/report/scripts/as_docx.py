"""A report as a Word document with real styles, lists and links."""

import io
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import docx
import markup
from citations import Report
from docx.enum.text import WD_ALIGN_PARAGRAPH as Align
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor
from docx.text.paragraph import Paragraph
from markdown_it.tree import SyntaxTreeNode as Node
from markup import ACCENT, INK, MUTED, NAVY, TINT

_WIDTH, _PICTURE_HEIGHT = 160, 130  # millimetres
# Size, colour, and the space before and after, in points.
_STYLES = {
    "Normal": (11, INK, 0, 8),
    "Title": (26, NAVY, 0, 14),
    "Heading 1": (16, NAVY, 20, 6),
    "Heading 2": (13, NAVY, 14, 4),
    "Heading 3": (11, NAVY, 10, 4),
    "Caption": (9.5, MUTED, 0, 12),
    "Quote": (11, MUTED, 4, 8),
    "Cell": (10, INK, 3, 3),
    "Code": (9, INK, 4, 8),
    "Source": (9.5, INK, 0, 4),
}


def _element(tag: str, **attributes: object) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})


class _Writer:
    def __init__(self, folder: Path, language: str) -> None:
        self._folder = folder
        self.document = docx.Document()
        page = self.document.sections[0]
        page.page_width, page.page_height = Mm(210), Mm(297)
        page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(25)
        footer = page.footer.paragraphs[0]
        footer.alignment = Align.CENTER
        footer._p.append(_element("fldSimple", instr="PAGE"))
        styles: Any = self.document.styles
        for name, (size, colour, before, after) in _STYLES.items():
            style = styles[name] if name in styles else styles.add_style(name, 1)
            style.element.get_or_add_rPr()._remove_rFonts()  # the theme's fonts would win
            style.font.name = "Consolas" if name == "Code" else "Calibri"
            style.element.rPr.rFonts.set(qn("w:eastAsia"), markup.FONTS[language])
            style.font.size, style.font.color.rgb = Pt(size), RGBColor.from_string(colour)
            style.font.bold = colour == NAVY
            style.paragraph_format.space_before, style.paragraph_format.space_after = Pt(before), Pt(after)
        styles.element.xpath("w:docDefaults//w:lang")[0].set(qn("w:eastAsia"), language)
        styles["Caption"].paragraph_format.alignment = Align.CENTER
        styles["Cell"].paragraph_format.line_spacing = styles["Code"].paragraph_format.line_spacing = 1
        for name in ("Quote", "Code", "Source"):
            styles[name].paragraph_format.left_indent = Mm(8)
        styles["Source"].paragraph_format.first_line_indent = Mm(-8)

    def _text(self, paragraph: Paragraph, spans: Iterable[markup.Span]) -> None:
        for text, styles, link in spans:
            cited = "citation" in styles
            run = paragraph.add_run(f"[{text}]" if cited else text)
            font = run.font
            font.bold, font.italic, font.strike = (name in styles or None for name in ("strong", "em", "s"))
            if "code_inline" in styles:
                font.name = "Consolas"
            if cited or link:
                font.color.rgb, font.superscript = RGBColor.from_string(ACCENT), cited or None
                wrapper = _element("hyperlink", **{"anchor": f"source{text}"} if cited else {})
                if link:
                    wrapper.set(qn("r:id"), paragraph.part.relate_to(link, RELATIONSHIP_TYPE.HYPERLINK, True))
                paragraph._p.append(wrapper)
                wrapper.append(run._r)

    def _paragraph(self, node: Node, style: str) -> Paragraph:
        paragraph = self.document.add_paragraph(style=style)
        self._text(paragraph, markup.spans(node))
        return paragraph

    def _pictures(self, node: Node) -> None:
        for image in markup.images(node):
            picture = markup.picture(image, self._folder)
            width = min(_WIDTH, _PICTURE_HEIGHT * picture.width / picture.height, picture.width / 4)
            paragraph = self.document.add_paragraph()
            paragraph.alignment, paragraph.paragraph_format.keep_with_next = Align.CENTER, True
            paragraph.add_run().add_picture(io.BytesIO(picture.data), Mm(width))
            self._paragraph(image, "Caption")

    def _list(self, node: Node, depth: int) -> None:
        """Each list has a numbering of its own, or Word would count on from the one before."""
        numbering: Any = self.document.part.numbering_part.element
        ordered, identity = node.type == "ordered_list", 100 + len(numbering)
        level = _element("lvl", ilvl=0)
        level.append(_element("start", val=node.attrs.get("start", 1)))
        level.append(_element("numFmt", val="decimal" if ordered else "bullet"))
        level.append(_element("lvlText", val="%1." if ordered else "•–"[depth % 2]))
        numbering.insert(0, definition := _element("abstractNum", abstractNumId=identity))
        definition.append(level)
        number = numbering.add_num(identity).numId
        for item in node.children:
            first = item.children[0] if item.children and item.children[0].type == "paragraph" else None
            paragraph = self._paragraph(first or Node(), "List Paragraph")
            paragraph._p.get_or_add_pPr().get_or_add_numPr().get_or_add_numId().val = number
            paragraph.paragraph_format.left_indent = Mm(8 + 7 * depth)
            paragraph.paragraph_format.first_line_indent = Mm(-6)
            for child in item.children:
                self._pictures(child) if child is first else self.block(child, "List Paragraph", depth + 1)

    def _table(self, node: Node) -> None:
        widths = [Mm(_WIDTH * share) for share in markup.shares(node)]
        right = [markup.is_figures(node, index) for index in range(len(widths))]
        table = self.document.add_table(0, len(widths))
        table.autofit = False
        for column, width in zip(table.columns, widths, strict=True):
            column.width = width
        for number, sources in enumerate(markup.cells(node)):
            row = table.add_row()
            row._tr.get_or_add_trPr().append(_element("cantSplit" if number else "tblHeader"))
            for cell, source, figures in zip(row.cells, sources, right, strict=True):
                paragraph = cell.paragraphs[0]
                paragraph._p.style, paragraph.alignment = "Cell", Align.RIGHT if figures else None
                self._text(paragraph, markup.spans(source))
                if number % 2 == 0:
                    cell._tc.get_or_add_tcPr().append(_element("shd", val="clear", fill=TINT if number else NAVY))
                if number == 0:
                    paragraph.paragraph_format.keep_with_next = True
                    for run in paragraph.runs:
                        run.bold, run.font.color.rgb = True, RGBColor(255, 255, 255)
        self.document.add_paragraph().paragraph_format.space_after = Pt(0)
        self._pictures(node)

    def block(self, node: Node, style: str = "Normal", depth: int = 0) -> None:
        match node.type:
            case "heading":
                self._paragraph(node, "Title" if node.tag == "h1" else f"Heading {min(3, int(node.tag[1]) - 1)}")
            case "paragraph":
                if markup.text_of(node).strip():
                    self._paragraph(node, style)
                self._pictures(node)
            case "bullet_list" | "ordered_list":
                self._list(node, depth)
            case "blockquote":
                for child in node.children:
                    self.block(child, "Quote", depth)
            case "fence" | "code_block":
                self.document.add_paragraph(node.content.rstrip("\n"), "Code")
            case "table":
                self._table(node)

    def source(self, number: int, node: Node) -> None:
        paragraph = self.document.add_paragraph(f"[{number}]\t", "Source")
        paragraph._p.append(_element("bookmarkStart", id=number, name=f"source{number}"))
        paragraph._p.append(_element("bookmarkEnd", id=number))
        self._text(paragraph, markup.spans(node))


def write(report: Report, folder: Path, path: Path) -> None:
    writer = _Writer(folder, markup.east_asian("".join(map(markup.text_of, report.blocks))) or "zh-CN")
    for block in report.blocks:
        writer.block(block)
    for number, source in report.sources.items():
        writer.source(number, source)
    about = writer.document.core_properties
    about.title, about.author, about.comments = report.title[:255], "", ""
    about.created = about.modified = datetime.now(UTC)
    writer.document.save(str(path))
