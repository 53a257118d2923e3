"""Draws slides on real layouts, so that the deck can be restyled in PowerPoint. Lengths are in points."""

import copy
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import markup
import outline
import pptx
from markdown_it.tree import SyntaxTreeNode as Node
from markup import ACCENT, INK, MUTED, NAVY, TINT, BadInput, Span
from outline import GAP, INDENT, LINE, Line, Slide
from pptx.dml.color import RGBColor
from pptx.enum.dml import MSO_THEME_COLOR as Theme
from pptx.enum.shapes import MSO_SHAPE
from pptx.enum.text import MSO_ANCHOR, MSO_AUTO_SIZE, PP_ALIGN
from pptx.opc.constants import RELATIONSHIP_TYPE
from pptx.oxml.xmlchemy import OxmlElement
from pptx.util import Pt


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


TITLE, BODY = Box(56, 24, 848, 72), Box(56, 122, 848, 374)
COVER_TITLE, COVER_TEXT = Box(80, 100, 800, 180), Box(80, 312, 800, 170)
BESIDE, FIGURE = BODY._replace(width=310), Box(390, 122, 514, 374)
_COVER, _TEXT, _TITLE_ONLY = 0, 1, 5  # layouts of python-pptx's template
_BANDS = (Theme.BACKGROUND_2, Theme.BACKGROUND_1)
_PADDING, _CAPTION, _ABOVE_TABLE = 8, 40, 110


def _place(shape: Any, box: Box) -> None:
    shape.left, shape.top, shape.width, shape.height = map(Pt, box)


def _child(parent: Any, tag: str, **attributes: str) -> None:
    parent.append(element := OxmlElement(tag))
    element.attrib.update(attributes)


class Deck:
    def __init__(self, folder: Path, language: str) -> None:
        self._folder, self._language = folder, language
        self.file: Any = pptx.Presentation()
        self.file.slide_width, self.file.slide_height = Pt(960), Pt(540)
        self._restyle_theme()
        self._layouts: list[Any] = list(self.file.slide_layouts)
        for index, layout in enumerate(self._layouts):
            if index not in (_COVER, _TEXT, _TITLE_ONLY):
                self.file.slide_layouts.remove(layout)
        master = self.file.slide_master
        feet = [Box(left, 504, 200, 24) for left in (56, 380, 712)]
        for shape, box in zip(master.placeholders, [TITLE, BODY, *feet], strict=True):
            _place(shape, box)
        master.element.xpath("p:txStyles/p:titleStyle/a:lvl1pPr")[0].set("algn", "l")
        cover = self._layouts[_COVER]
        cover.background.fill.solid()
        cover.background.fill.fore_color.theme_color = Theme.TEXT_2
        for shape, box in zip(cover.placeholders, (COVER_TITLE, COVER_TEXT), strict=False):
            _place(shape, box)

    def _restyle_theme(self) -> None:
        theme = self.file.slide_master.part.part_related_by(RELATIONSHIP_TYPE.THEME)
        xml = theme.blob.decode().replace('<a:latin typeface="Calibri"', '<a:latin typeface="Arial"')
        xml = xml.replace('<a:ea typeface=""', f'<a:ea typeface="{markup.FONTS[self._language or "zh-CN"]}"')
        colours = {"dk1": INK, "dk2": NAVY, "lt2": TINT, "accent1": ACCENT, "accent2": "E8833A", "hlink": ACCENT}
        for name, colour in colours.items():
            xml = re.sub(f"(?s)<a:{name}>.*?</a:{name}>", f'<a:{name}><a:srgbClr val="{colour}"/></a:{name}>', xml)
        theme._blob = xml.encode()

    def _text(self, paragraph: Any, spans: Iterable[Span], size: int, colour: Theme | None = None) -> None:
        paragraph.line_spacing = Pt(size * LINE)  # exact, because CJK fonts have taller lines
        for text, styles, link in spans:
            for index, piece in enumerate(text.split("\n")):
                if index:
                    paragraph.add_line_break()
                run = paragraph.add_run()
                run.text, font = piece, run.font
                font.size, font.bold, font.italic = Pt(size), "strong" in styles or None, "em" in styles or None
                if colour:
                    font.color.theme_color = colour
                if "code_inline" in styles:
                    font.name = "Courier New"
                if "s" in styles:
                    font._element.set("strike", "sngStrike")
                if self._language:
                    font._element.set("lang", self._language)
                if link:
                    run.hyperlink.address = link

    def _frame(self, shape: Any, anchor: MSO_ANCHOR) -> Any:
        frame = shape.text_frame
        frame.word_wrap, frame.auto_size, frame.vertical_anchor = True, MSO_AUTO_SIZE.NONE, anchor
        frame.margin_left = frame.margin_right = frame.margin_top = frame.margin_bottom = 0
        return frame

    def _start(self, title: str, layout: int) -> Any:
        slide = self.file.slides.add_slide(self._layouts[layout])
        cover = layout == _COVER
        box, sizes = (COVER_TITLE, (44, 36, 28)) if cover else (TITLE, (30, 26, 22))
        spans = [Span(title, frozenset({"strong"}))]
        if not (size := next((size for size in sizes if outline.height(spans, size, box.width) <= box.height), 0)):
            raise BadInput("the title is too long.")
        paragraph = self._frame(slide.shapes.title, MSO_ANCHOR.BOTTOM).paragraphs[0]
        self._text(paragraph, spans, size, Theme.BACKGROUND_1 if cover else Theme.TEXT_2)
        rule = slide.shapes.add_shape(MSO_SHAPE.RECTANGLE, *map(Pt, (box.left, box.top + box.height + 8, 64, 4)))
        rule.fill.solid()
        rule.fill.fore_color.theme_color = Theme.ACCENT_2
        rule.element.xpath(".//a:effectRef")[0].set("idx", "0")  # no shadow
        rule.line.fill.background()
        if not cover:
            *_, page_number = self._layouts[layout].placeholders
            slide.shapes._spTree.append(own := copy.deepcopy(page_number.element))
            own.xpath(".//p:cNvPr")[0].set("id", "100")
        return slide

    def _lines(self, shape: Any, lines: Sequence[Line], size: int, colour: Theme | None) -> None:
        frame = self._frame(shape, MSO_ANCHOR.TOP)
        starts: dict[int, str] = {}  # PowerPoint counts on while neighbours have the same start
        for index, line in enumerate(lines):
            paragraph = frame.add_paragraph() if index else frame.paragraphs[0]
            own = outline.line_size(line, size)
            self._text(paragraph, line.spans, own, colour)
            paragraph.level, paragraph.alignment = line.level, PP_ALIGN.LEFT
            paragraph.space_before, paragraph.space_after = Pt(0), Pt(own * GAP)
            settings = paragraph._p.get_or_add_pPr()
            settings.set("marL", str(Pt(INDENT * (line.level + bool(line.marker)))))
            settings.set("indent", str(Pt(-INDENT * bool(line.marker))))
            starts = {level: n for level, n in starts.items() if level < line.level + line.marker.isdigit()}
            if line.marker.isdigit():
                start = starts.setdefault(line.level, str(max(1, int(line.marker))))
                _child(settings, "a:buAutoNum", type="arabicPeriod", startAt=start)
            elif not line.marker:
                _child(settings, "a:buNone")

    def _picture(self, slide: Any, image: Node, box: Box) -> None:
        picture, caption = markup.picture(image, self._folder), list(markup.spans(image))
        if outline.height(caption, 14, box.width) > _CAPTION:
            raise BadInput("a picture's caption is too long.")
        room = box.height - _CAPTION * bool(caption)
        scale = min(box.width / picture.width, room / picture.height)
        width, height = picture.width * scale, picture.height * scale
        placed = Box(box.left + (box.width - width) / 2, box.top, width, height)
        shape = slide.shapes.add_picture(io.BytesIO(picture.data), *map(Pt, placed))
        shape.element.xpath(".//p:cNvPr")[0].set("descr", image.content)
        if caption:
            label = slide.shapes.add_textbox(*map(Pt, box._replace(top=box.top + height + 4, height=_CAPTION - 4)))
            paragraph = self._frame(label, MSO_ANCHOR.TOP).paragraphs[0]
            paragraph.alignment = PP_ALIGN.CENTER
            self._text(paragraph, caption, 14)
            for run in paragraph.runs:
                run.font.color.rgb = RGBColor.from_string(MUTED)  # type: ignore[no-untyped-call]

    def _table(self, title: str, node: Node, box: Box, first: Any) -> None:
        widths = [box.width * share for share in markup.shares(node)]
        right = [markup.is_figures(node, index) for index in range(len(widths))]
        head, *body = markup.cells(node)

        def styled(cell: Node) -> list[Span]:
            # An empty cell needs a run too, or it takes the default size and stretches its row.
            return list(markup.spans(cell, frozenset({"strong"} if cell in head else ()))) or [Span(" ")]

        def measure(row: Sequence[Node], size: int) -> float:
            heights = map(outline.height, map(styled, row), [size] * len(row), [w - 2 * _PADDING for w in widths])
            return 12 + max(heights)

        size, pages = outline.pages(body, measure, lambda size: box.height - measure(head, size), (20, 18, 16, 14))
        for number, page in enumerate(pages, 1):
            slide = first if number == 1 else self._start(f"{title} ({number})", _TITLE_ONLY)
            table = slide.shapes.add_table(len(page) + 1, len(head), *map(Pt, box)).table
            for column, width in zip(table.columns, widths, strict=True):
                column.width = Pt(width)
            for index, (row, sources) in enumerate(zip(table.rows, [head, *page], strict=True)):
                row.height = Pt(measure(sources, size))
                for cell, source, figures in zip(row.cells, sources, right, strict=True):
                    cell.vertical_anchor = MSO_ANCHOR.MIDDLE
                    cell.fill.solid()
                    cell.fill.fore_color.theme_color = _BANDS[index % 2] if index else Theme.TEXT_2
                    paragraph = cell.text_frame.paragraphs[0]
                    paragraph.alignment = PP_ALIGN.RIGHT if figures else PP_ALIGN.LEFT
                    self._text(paragraph, styled(source), size)

    def add(self, source: Slide) -> None:
        """Adds further slides for what does not fit on one."""
        first, figures = len(self.file.slides), list(source.figures)
        if source.cover or source.lines or not figures:
            self._prose(source, figures)
        for figure in figures:
            slide = self._start(source.title, _TITLE_ONLY)
            if figure.type == "image":
                self._picture(slide, figure, BODY)
            else:
                self._table(source.title, figure, BODY, slide)
        if source.notes:
            self.file.slides[first].notes_slide.notes_text_frame.text = "\n".join(source.notes)

    def _prose(self, source: Slide, figures: list[Node]) -> None:
        """Takes the first figure too, if the slide has room for it."""
        box, sizes = (COVER_TEXT, [22, 18]) if source.cover else (BODY, [24, 22, 20, 18])
        kind = figures[0].type if figures and not source.cover else ""

        def height(size: int, box: Box) -> float:
            return sum(outline.line_height(line, size, box.width) for line in source.lines)

        if kind == "image" and height(18, BESIDE) <= BESIDE.height:
            box = BESIDE
        elif kind == "table" and (used := height(20, BODY)) <= _ABOVE_TABLE:
            box, sizes = BODY._replace(height=used + 1), [20]
        size, pages = outline.pages(
            source.lines, lambda line, size: outline.line_height(line, size, box.width), lambda _: box.height, sizes
        )
        for number, page in enumerate(pages, 1):
            slide = self._start(source.title + f" ({number})" * (number > 1), _COVER if source.cover else _TEXT)
            shape = slide.placeholders[1]
            if page:
                _place(shape, box)
                self._lines(shape, page, size, Theme.BACKGROUND_2 if source.cover else None)
            else:
                shape.element.getparent().remove(shape.element)
        if box is BESIDE:
            self._picture(slide, figures.pop(0), FIGURE)
        elif box.height < BODY.height and not source.cover:
            below = BODY._replace(top=BODY.top + box.height + 4, height=BODY.height - box.height - 4)
            self._table(source.title, figures.pop(0), below, slide)
