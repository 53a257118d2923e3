"""report, slides and web-page, run in the sandbox."""

import io
import json

import docx
import lxml.html
import pptx
import pytest

from tests.skills.test_builtin import BUILTIN, Chat, examples, png

(REPORT,), (SLIDES,), (PAGE,) = (examples(skill, "bash") for skill in ("report", "slides", "web-page"))
MARKUP = '</script><img src=x onerror="alert(1)">'


@pytest.fixture
async def chat(serve, telegram, model):
    return Chat(await serve(telegram), telegram, model)


async def test_a_report_becomes_word_and_html_with_linked_citations(chat):
    body = f"**要点：**好 {MARKUP} [x](javascript:alert(1)) `a[7]`\n\n| a | b |\n|-|-|\n| c | 1,200 |\n\n1. x\n   - y\n"
    text = examples("report", "markdown")[0].replace("## Limits", f"{body}## Limits")
    ran = await chat.bash(REPORT, {"report.md": text.replace("\n", "\r\n").encode("utf-8-sig"), "chart.png": png()})
    page = lxml.html.fromstring(ran.sent["NAME.html"])
    assert page.xpath("//sup/a/@href") == ["#source-1", "#source-1", "#source-2"]
    assert page.xpath("//*[@id='source-1']/a/@href") == ["https://example.org/page"]
    assert [source[:15] for source in page.xpath("//@src")] == ["data:image/png;"]
    assert page.xpath("//strong/text()") == ["要点："]
    assert MARKUP in page.text_content()
    assert not page.xpath("//script | //a[starts-with(@href, 'javascript')]")
    document = docx.Document(io.BytesIO(ran.sent["NAME.docx"]))
    styles = {paragraph.text: paragraph.style.name for paragraph in document.paragraphs}
    assert styles["A title that states the finding"] == "Title"
    assert styles["[2]\tsales.xlsx, uploaded by Ada"] == "Source"
    assert styles["A caption"] == "Caption"
    assert [cell.text for cell in document.tables[0].rows[1].cells] == ["c", "1,200"]
    assert len(document.inline_shapes) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# T\nA [1-2].\n## 来源\n[1] x\n[3] y", "[2] is cited but has no source. Source [3] is never cited."),
        ("# T\nA [1].\n## Sources\n[1] x\n[1] y", "Source [1] is listed twice"),
        ("# T\n![](gone.png)", "The picture gone.png cannot be used"),
    ],
)
async def test_a_faulty_report_is_not_written(chat, text, cause):
    ran = await chat.bash(REPORT, {"report.md": text})
    assert cause in ran.output
    assert ran.sent == {}


async def deck(chat, outline):
    ran = await chat.bash(SLIDES, {"outline.md": outline, "chart.png": png()})
    return pptx.Presentation(io.BytesIO(ran.sent["NAME.pptx"]))


async def test_an_outline_becomes_slides_with_notes_a_picture_and_a_table(chat):
    cover, bullets, chart, plans = (await deck(chat, examples("slides", "markdown")[0])).slides
    assert cover.shapes.title.text == "The deck's title"
    assert [(p.text, p.level) for p in bullets.placeholders[1].text_frame.paragraphs] == [
        ("Three to five short bullets", 0),
        ("A detail, with a key figure", 1),
    ]
    assert bullets.notes_slide.notes_text_frame.text == "Speaker notes go in a quotation."
    (picture,) = (shape for shape in chart.shapes if hasattr(shape, "image"))
    assert picture.width / picture.height == pytest.approx(2)
    assert picture.left > chart.placeholders[1].left + chart.placeholders[1].width
    assert [cell.text for cell in plans.shapes[-1].table.iter_cells()] == ["Plan", "Price", "Basic", "10"]


async def test_what_does_not_fit_goes_on_to_further_slides(chat):
    points = [f"第{n}点：" + "这是一句很长的话" * 7 for n in range(14)]
    rows = "".join(f"| row {n} | {n} |\n" for n in range(30))
    made = await deck(chat, "## 要点\n" + "".join(f"- {p}\n" for p in points) + f"## Rows\n| a | b |\n|-|-|\n{rows}")
    shapes = [shape for slide in made.slides for shape in slide.shapes]
    bodies = [shape for shape in shapes if shape.has_text_frame and "点：" in shape.text]
    assert [p.text for body in bodies for p in body.text_frame.paragraphs] == points
    for body in bodies:  # each point takes two lines
        assert sum(2 * p.line_spacing + p.space_after for p in body.text_frame.paragraphs) <= body.height
    firsts = [[row.cells[0].text for row in shape.table.rows] for shape in shapes if hasattr(shape, "table")]
    assert {texts[0] for texts in firsts} == {"a"}
    assert [text for texts in firsts for text in texts[1:]] == [f"row {n}" for n in range(30)]
    assert all(shape.top + shape.height <= made.slide_height for shape in shapes)


async def test_a_paragraph_that_fits_no_slide_is_refused(chat):
    ran = await chat.bash(SLIDES, {"outline.md": "## Essay\n" + "word " * 900})
    assert "In 'Essay': one paragraph or row is too long" in ran.output


async def test_a_page_becomes_one_file_in_which_data_stays_text(chat):
    more = '<link rel="stylesheet" href="css/a.css"><img src="a.png" alt="a &quot;b&quot;">'
    more += '<p id="p">1 &lt;b&gt;</p></main>'
    files = {
        "page.html": (BUILTIN / "web-page/assets/page.html").read_text().replace("</main>", more),
        "css/a.css": "p { background: url(../a.png) }",
        "a.png": png(),
        "data.json": json.dumps([{"name": MARKUP}]),
    }
    page = lxml.html.fromstring((await chat.bash(PAGE, files)).sent["NAME.html"])
    assert json.loads(page.get_element_by_id("data").text) == [{"name": MARKUP}]
    assert [(source[:15], *page.xpath("//@alt")) for source in page.xpath("//@src")] == [("data:image/png;", 'a "b"')]
    assert 'url("data:image/png;' in page.xpath("//style")[-1].text
    assert page.get_element_by_id("p").text == "1 <b>"


async def test_a_pages_faults_are_all_listed(chat):
    page = '<script src="https://example.org/x.js"></script>\n<img src="a.png"><a href="#b">'
    page += "<script>a.innerHTML = b</script>"
    ran = await chat.bash(PAGE, {"page.html": page})
    causes = ["x.js is on the web", "Line 2: a.png is not a file", "no alt", "use textContent", "<title>", "#b has no"]
    assert [cause for cause in causes if cause in ran.output] == causes
    assert ran.sent == {}


async def test_stars_between_figures_stay_in_a_report(chat):
    ran = await chat.bash(REPORT, {"report.md": "# Room\n\nIt is 2*3*4 m, *roughly*.\n"})
    assert docx.Document(io.BytesIO(ran.sent["NAME.docx"])).paragraphs[1].text == "It is 2*3*4 m, roughly."
