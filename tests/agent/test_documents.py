"""Documents and videos, as people send them."""

import asyncio
import base64
import io
import random
import zipfile
from datetime import datetime

import docx
import openpyxl
import pillow_heif
import pptx
import pypdf
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from agent import documents
from agent.documents import DocumentError, reader, to_text
from skills.format import text_of
from tests.simulators.model import Answer

SALES = "2026年销售报表\r\n\r\n城市;销量\r\n北京;12,5\r\n上海;30\r\n"
OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def pdf(*pages, password=None):
    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, font = pypdf.PdfWriter(), named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page = writer.add_blank_page(300, 300)
        page[NameObject("/Resources")] = named(Font=named(F=font))
        (content := ContentStream(None, None)).set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    return saved(writer.write)


def word():
    document = docx.Document()
    document.add_heading("Terms", 2)
    for change in (
        "<w:del {}><w:r><w:delText>30</w:delText></w:r></w:del>",
        "<w:ins {}><w:r><w:t>60</w:t></w:r></w:ins>",
    ):
        paragraph = document.paragraphs[-1] if "ins" in change else document.add_paragraph("Days to pay: ")
        paragraph._p.append(parse_xml(change.format(nsdecls("w"))))
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Item"
    table.cell(0, 2).text, table.cell(1, 0).text, table.cell(1, 2).text = "Qty", "pens, 红", "2"
    document.add_paragraph("Signed")
    document.sections[0].footer.paragraphs[0].text = "Draft"
    return saved(document.save)


def slides():
    deck, figures = pptx.Presentation(), CategoryChartData()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text, slide.notes_slide.notes_text_frame.text = "Plan", "Smile"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    slide.shapes.add_table(1, 2, 0, 0, 9, 9).table.cell(0, 1).text = "Q2"
    figures.categories = ["May", "June"]
    figures.add_series("Sold", [1, 2])
    slide.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, figures)
    return saved(deck.save)


def workbook():
    book = openpyxl.Workbook()
    for row in (
        ["Sales"],
        [],
        ["城市", "day", "id", "sum", "share"],
        ["北京", datetime(2026, 1, 2), "007", 0.1 + 0.2, 0.25],
    ):
        book.active.append(row)
    book.active.merge_cells("A1:E1")
    book.active["E4"].number_format, book.active["B500"] = "0%;[Red](0%)", "=D4*2"
    book.active["C500"], book.active["D500"] = 2134, 1234567890123456
    book.active["C500"].number_format, book.active.row_dimensions[500].hidden = "00000", True
    book.create_sheet("Old").sheet_state = "hidden"
    return saved(book.save)


def archive(name, megabytes):
    def write(file):
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped,
            zipped.open(name, "w") as entry,
        ):
            for _ in range(megabytes):
                entry.write(bytes(1 << 20))

    return saved(write)


def altered(data, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for entry in source.infolist():
            target.writestr(entry, source.read(entry).replace(old, new), compresslevel=1)
    return file.getvalue()


def dense_word():
    """A small file that holds 10 million paragraphs."""
    return altered(word(), b"<w:body>", b"<w:body>" + b"<w:p/>" * 10_000_000)


@pytest.fixture
def send(telegram, model):
    """Sends a file, and returns the request in which the model has read it."""

    async def file(name, data):
        model.play(Answer(tool=("read_file", {"path": f"../uploads/{name}"})), Answer(f"Read {name}"))
        await telegram.say("1", "1", "read this", file=(name, data))
        await telegram.wait_for("1", f"Read {name}")
        return model.calls[-1]

    return file


async def test_the_model_reads_what_was_sent_or_why_it_cannot(serve, telegram, send):
    await serve(telegram)
    assert (await send("a.pdf", pdf("Rent is due"))).results[-1] == "## Page 1\nRent is due\n"
    assert (await send("销量.csv", SALES.encode("gb18030"))).results[-1] == SALES
    assert "encrypted" in (await send("b.pdf", pdf("Hidden", password="plum"))).results[-1]


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (
            lambda: pdf("One", "", password=""),
            "## Page 1\nOne\n## Page 2\n(no text: this page is blank, or a scan or picture)\n",
        ),
        (word, '## Terms\nDays to pay: 60\nItem,,Qty\n"pens, 红",,2\nSigned\n## Footer\nDraft\n'),
        (slides, "## Slide 1\nPlan\nGrouped\n,Q2\nChart,May,June\nSold,1.0,2.0\nNotes: Smile\n"),
        (
            workbook,
            "## Sheet Sheet\nSales\n\n城市,day,id,sum,share\n北京,2026-01-02,007,0.3,25%\n"
            "(empty until row 500)\n(hidden) ,=D4*2,02134,1234567890123456\n## Sheet Old (hidden)\n",
        ),
    ],
    ids=["pdf", "word", "slides", "workbook"],
)
async def test_each_format_is_known_by_its_content(make, text):
    assert await to_text(make(), "download") == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((SALES, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "gb18030")),
        *(("姓名,部門,金額\n張三,財務,100\n李四,銷售,200\n", encoding) for encoding in ("big5", "gb18030")),
        ("名前,部署,金額\n田中,経理,100\n鈴木,営業,200\n", "shift_jis"),
        ("商品,価格\nりんご,100\nバナナ,200\n", "cp932"),
        ("Город;Продажи\nМосква;12\nКазань;30\n", "cp1251"),
        ("item,price\npen,£3.50\nbook,£12.00\n", "cp1252"),
        ("Stadt;Umsatz\r\nKöln;1,5\r\nMünchen;2\r\n", "cp1252"),
        *(("nom,prix\ncafé,3 €\ncrème,2\n", encoding) for encoding in ("utf-8", "cp1252")),
        ("\x1b[31mred\x1b[0m ✓", "utf-8"),
        ("1.0 + 2.0·x + 3.0·x²", "utf-8"),
        ("", "utf-8"),
        ("\x1b[31mred\x1b[0m", "utf-8"),
        ("Zürich", "cp1252"),
        ("이름,금액\n김철수,100\n이영희,200", "cp949"),
    ],
)
async def test_text_as_people_save_it(text, encoding):
    assert await to_text(text.encode(encoding), "a.csv") == text


@given(st.text(st.characters(codec="utf-8", min_codepoint=1, exclude_characters="\ufeff")))
@example("OTTO,12\n")  # as a font file begins
@example("50%\b\b\b100%")
def test_utf8_is_never_changed(text):
    assert text_of(text.encode()) == text


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("cut.pdf", lambda: pdf("One")[:200], "damaged"),
        ("cut.docx", lambda: word()[:5000], "damaged"),
        ("login.xlsx", lambda: b"<html>Sign in</html>", "wrongly named"),
        ("locked.xlsx", lambda: OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        ("old.xls", lambda: OLD_OFFICE, "save it as"),
        ("a.zip", lambda: archive("a.txt", 1), "zip archive"),
        ("bomb.docx", lambda: archive("word/document.xml", 501), "would expand to 501 MB"),
        ("dense.docx", dense_word, "more than 1024 MB in memory"),
        ("huge.txt", lambda: bytes(documents.MAX_BYTES + 1), "the limit is 104,857,600"),
        ("voice.ogg", lambda: b"OggS\0" + random.Random(1).randbytes(4000), "not a PDF or Office file, nor text"),
    ],
)
async def test_a_bad_document_gets_its_cause(name, make, cause):
    with pytest.raises(DocumentError, match=cause):
        await to_text(make(), name)


def test_a_small_file_that_repeats_its_text_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(reader, "MAX_CHARACTERS", 20)
    with pytest.raises(DocumentError, match="expands to more than 20 characters"):
        reader._text(pdf("again", "again", "again"))


async def test_a_slow_document_is_given_up_and_others_are_still_read(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DocumentError, match="took more than"):
        patch.setattr(documents, "SECONDS", 0.001)
        await to_text(pdf("Slow"), "a.pdf")
    texts = await asyncio.gather(*(to_text(pdf(number), "a.pdf") for number in range(5)))
    assert [text.split()[-1] for text in texts] == list("01234")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"vnd.openxmlformats-officedocument.wordprocessingml.document", b"vnd.ms-word.document.macroEnabled"),
        (b'Target="fontTable.xml"', b'Target="../NULL"'),
        (b"schemas.openxmlformats.org/wordprocessingml/2006", b"purl.oclc.org/ooxml/wordprocessingml"),
        (b"<w:t>60</w:t>", b"<m:oMath><m:r><m:t>60</m:t></m:r></m:oMath>"),
    ],
    ids=["macros", "a lost picture", "strict", "an equation"],
)
def test_word_files_as_word_also_saves_them(old, new):
    assert (other := altered(plain := word(), old, new)) != altered(plain, old, old)
    assert reader._text(other) == reader._text(plain)


def test_raised_and_struck_out_figures_do_not_run_into_their_neighbours():
    document = docx.Document()
    line = document.add_paragraph("10")
    line.add_run("6").font.superscript = line.add_run("90").font.strike = True
    (price := line.add_run("80")).font.strike = False
    document.add_comment(price, "Too high")
    half = "<m:f {}><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    document.add_paragraph()._p.append(parse_xml(half.format(nsdecls("m"))))
    assert (
        reader._text(saved(document.save)) == "10^(6)~~90~~80[comment 0]\n(1)/(2)\n## Comments\n[comment 0] Too high\n"
    )
    deck = altered(slides(), b"<a:t>Plan", b'<a:t>10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>6')
    assert reader._text(altered(deck, b"<p:sld ", b'<p:sld show="0" ')).startswith("## Slide 1 (hidden)\n10^(6)\n")


def test_a_contracts_clauses_have_the_numbers_that_word_shows():
    document = docx.Document()
    styles = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)"), ("upperRoman", "%4"), ("bullet", "*")]
    level = '<w:lvl w:ilvl="{}"><w:start w:val="1"/><w:numFmt w:val="{}"/><w:lvlText w:val="{}"/></w:lvl>'
    levels = "".join(level.format(depth, *style) for depth, style in enumerate(styles))
    numbering = document.part.numbering_part.element
    numbering.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{levels}</w:abstractNum>'))
    clauses, more, annex = (numbering.add_num(90) for _ in range(3))
    annex.add_lvlOverride(0).add_startOverride(1)
    for listed, depths in ((clauses, "011223401"), (more, "0"), (annex, "00")):
        for depth in depths:
            place = document.add_paragraph("x")._p.get_or_add_pPr().get_or_add_numPr()
            place.get_or_add_ilvl().val, place.get_or_add_numId().val = int(depth), listed.numId
    document.styles.add_style("Clause", 1).base_style = document.styles["List Number"]
    document.add_paragraph("x", "Clause")
    labels = reader._text(saved(document.save)).replace(" x\n", " ")
    assert labels == "1. 1.1 1.2 (a) (b) I - 2. 2.1 3. 1. 2. 1. "


def test_a_pdfs_filled_in_form_and_comments_are_read_past_a_damaged_page():
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Torn", "Name:")))
    writer.pages[0]["/Contents"][NameObject("/Filter")] = NameObject("/Unknown")
    writer.add_annotation(1, {"/Subtype": "/Widget", "/FT": "/Tx", "/T": "name", "/V": "李四"})
    writer.add_annotation(1, {"/Subtype": "/Text", "/Contents": "Check this"})
    assert reader._text(saved(writer.write)).endswith(
        "(this page is damaged)\n## Page 2\nName:\nField name: 李四\nComment: Check this\n"
    )


def videos(call):
    parts = [part for each in call.body["messages"] if isinstance(each["content"], list) for part in each["content"]]
    return [part["video_url"]["url"] for part in parts if part["type"] == "video_url"]


async def test_b1_a_video_is_stored_once_and_shown_in_the_turn_that_brought_it(serve, telegram, model, send):
    hub, video = await serve(telegram, start=False), random.Random(1).randbytes(50_000)
    hub.config["models"][0]["supports_video"] = True
    hub.save()
    await hub.start()
    assert videos(await send("clip.mp4", video)) == [f"data:video/mp4;base64,{base64.b64encode(video).decode()}"]
    assert videos(await send("a.txt", b"thanks")) == []
    assert len(str(hub.rows("SELECT * FROM transcript"))) < 5000
    assert [file.stat().st_size for file in (hub.home / "files").rglob("*")].count(len(video)) == 1


@pytest.mark.parametrize("supported", [False, True])
async def test_a_model_that_lacks_or_refuses_video_is_told_so(thread, model, tmp_path, supported):
    (thread.folder / "uploads").mkdir(parents=True)
    (thread.folder / "uploads/clip.mp4").write_bytes(b"frames")
    thread.configure({"supports_video": supported})
    model.script = lambda call: Answer("unknown variant", status=400) if videos(call) else Answer("I cannot.")
    assert (await thread.ask("look", files=("/mnt/user-data/uploads/clip.mp4",))).text == "I cannot."
    assert (len(model.calls), "cannot watch this video" in model.calls[-1].text()) == (1 + supported, True)


@pytest.mark.parametrize("name", ["IMG_0001.HEIC", "misnamed.jpg"])
async def test_a_heic_photo_is_shown_upright_and_a_damaged_one_is_explained(serve, telegram, send, name):
    await serve(telegram)
    photo = Image.new("RGB", (128, 64), "red")
    photo.getexif()[ExifTags.Base.Orientation] = 6  # the phone was held upright
    photo.info["exif"] = photo.getexif().tobytes()
    pillow_heif.register_heif_opener()
    photo.save(heic := io.BytesIO(), "HEIF")
    [url] = (await send(name, heic.getvalue())).images
    shown = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert (shown.format, shown.size) == ("JPEG", (64, 128))
    assert shown.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=5)
    assert "damaged" in (await send("cut.heic", heic.getvalue()[:100])).text()
