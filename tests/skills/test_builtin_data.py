"""data-analysis, run in the sandbox on files as people save them."""

import io
import json
import re
import runpy
from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.agent.test_documents import altered, saved
from tests.skills.test_builtin import BUILTIN, Chat, examples

DATA = "python /mnt/skills/data-analysis/scripts/data.py"
CLEAN = "day,region,revenue\n2024-01-05,华东地区,1200.5\n2024-02-17,华北地区,-35\n2024-03-01,华东地区,10000\n"
RECORDS = [
    {"day": "2024-01-05", "region": "华东地区", "revenue": 1200.5},
    {"day": "2024-02-17", "region": "华北地区", "revenue": -35},
    {"day": "2024-03-01", "region": "华东地区", "revenue": 10000},
]
ROWS = [list(RECORDS[0]), *([date.fromisoformat(r["day"]), r["region"], r["revenue"]] for r in RECORDS)]
values = runpy.run_path(str(BUILTIN / "data-analysis/scripts/values.py"))


@pytest.fixture
async def chat(serve, telegram, model):
    return Chat(await serve(telegram), telegram, model)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def spelled(days=None, amounts=None, mark=","):
    rows = zip(days or [r["day"] for r in RECORDS], RECORDS, amounts or [r["revenue"] for r in RECORDS], strict=True)
    lines = [f'"{day}"{mark}{record["region"]}{mark}"{amount}"' for day, record, amount in rows]
    return "\n".join([mark.join(RECORDS[0]), *lines])


SAVED = {
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "gb18030": CLEAN.encode("gb18030"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "german": spelled(["5.1.2024", "17.02.2024", "01.03.24"], ["1.200,50 €", "-35 €", "10.000 €"], ";"),
    "american": spelled(["1/5/2024", "2/17/2024", "3/1/2024"], ["$1,200.50", "($35)", "$10,000"]),
    "french": spelled(["05/01/2024", "17/02/2024", "01/03/2024"], ["1\u202f200,5", "−35", "10\xa0000"], ";"),
    "named months": spelled(["Jan 5, 2024", "17-Feb-24", "2024年3月1日"]),
    "title, gaps and total": "Sales, 2024\n\n" + CLEAN.replace("-35\n", "-35\n,,\n") + "合计,,11165.5\nSource: us\n",
    "subtotals": CLEAN.replace("-35\n", "-35\nSubtotal,,1165.5\n") + "Subtotal,,10000\nGrand total,,11165.5\n",
    "second column": CLEAN.replace("-35\n", "-35\n2024-02-29,Subtotal,1165.5\n") + "Gesamtergebnis,,11165.5\n",
    "chinese totals": CLEAN.replace("-35\n", "-35\nQ1汇总,,1165.5\n") + "合计（元）,,11165.5\n",
    "unlabelled total": CLEAN + ",,11165.5\n",
    "workbook": workbook(Sales=[["Sales"], [], *ROWS, ["Total", None, "=SUM(C4:C6)"]], Empty=[]),
}


async def test_a_file_gives_the_same_records_however_it_was_saved(chat):
    ran = await chat.bash(f'for f in *; do {DATA} query "$f" --out "../outputs/$f.json"; done', SAVED)
    assert {name[:-5]: json.loads(data) for name, data in ran.sent.items()} == dict.fromkeys(SAVED, RECORDS)


DOUBTS = [
    ("a;b\nx;1.234", "Row 2 of column 'b' holds '1.234'", "--decimal ,", "x | 1234"),
    ("a,b\nx,01/02/2024", "Row 2 of column 'b' holds '01/02/2024'", "--dates dmy", "x | 2024-02-01"),
    ("a,b\nShell,1\nTotal,5\nBP,2", "Row 3 says 'Total'", "--totals keep", "Total | 5"),
    ("a,b\nx,1\ny,2\nz,soon", "Row 4 of column 'b' holds 'soon'", "--missing 'soon'", "y | 2\nz |"),
    ("x,1\ny,2", "Row 1 should be the header", "--header-row 0", "x | 1\ny | 2"),
    ("Company,Acme\n\nname,n\na,1", "Rows 1 and 3 could each", "--header-row 3", "name | n\na | 1"),
    ("a,b\nx,12%\ny,15", "mixes % and plain numbers", "--text 'b'", "x | 12%"),
    ("a,b\nx,1\ny,3\nAverage,2", "Row 4 says 'Average'", "--totals drop", "y | 3"),
    ("a,b\nx,$1\ny,€2", "mixes $ and €", "--text 'b'", "y | €2"),
]


async def test_a_doubt_is_named_with_the_option_that_settles_it(chat):
    for text, cause, option, result in DOUBTS:
        ran = await chat.bash(f"{DATA} query f.csv || echo REFUSED; {DATA} query f.csv {option}", {"f.csv": text})
        refusal, answer = ran.output.split("REFUSED")
        assert cause in refusal
        assert option in refusal
        assert result in answer


async def test_what_could_make_a_figure_wrong_is_noted(chat):
    text = "area,cost,day,n\nEast,1 200 kr,24/01/05,1\neast,30 kr,24/02/17,2\nWest,5 kr,24/03/01,4\nAll,,,7"
    output = (await chat.bash(f"{DATA} query f; {DATA} query f --text cots", {"f": text})).output
    notes = ["both 'East' and 'east'", "'cost' is text", "as 2005-01-24", "row 5, whose 'n' is the sum", "no column"]
    assert [note for note in notes if note in output] == notes


async def test_a_workbook_is_read_as_excel_shows_it(chat):
    book = openpyxl.Workbook()
    for row in (["area", "card", "zip", "fee"], ["East", 6222021234567891, 501, 10], [None, 1.101e17], ["West", 1, 2]):
        book.active.append(row)
    book.active["C2"].number_format, book.active["D4"], book.active.row_dimensions[4].hidden = "00000", "=D2", True
    for span in ("A2:A3", "D2:D3"):
        book.active.merge_cells(span)
    book.create_sheet("Old").sheet_state = "hidden"
    output = (await chat.bash(f"{DATA} query f", {"f": saved(book.save)})).output
    assert "East | 6222021234567891 | 00501 | 10\nEast | 110100000000000000 |  | \n" in output
    assert re.findall("Note on data: .*: (.*)", output) == ["4", "D4", "D2:D3", "Old"]


async def test_other_countries_code_pages(chat):
    texts = {
        "big5": "姓名,金額\n張三,100\n李四,200",
        "cp932": "名前,金額\n田中,100\n鈴木,200",
        "cp1252": "a,b\npen,£3.50",
    }
    files = {encoding: text.encode(encoding) for encoding, text in texts.items()}
    output = (await chat.bash(f"{DATA} describe {' '.join(texts)}", files)).output
    assert all(row in output for row in ("張三 | 100", "田中 | 100", "pen | 3.5"))


async def test_bad_files_and_queries_get_their_cause(chat):
    files = {
        "1": workbook(A=ROWS)[:300],
        "2": b"\xd0\xcf\x11\xe0",
        "3": "",
        "4": "a,b\nx,1\ny,1,200\nz,2",
        "5": 'a,b\nx,"open\ny,2\n',
        "6": altered(workbook(A=ROWS), b"borderId", b"BorderId"),
        "ok": CLEAN,
    }
    command = (
        f"for f in 1 2 3 4 5 6; do {DATA} describe $f; done; {DATA} query ok --sql 'SELECT sum(\"revnue\") FROM data'"
    )
    causes = ["damaged", "password", "empty", "Row 3 has 3 fields", "never closed", "damaged", "no such column: revnue"]
    lines = (await chat.bash(command, files)).output.splitlines()
    assert [cause for cause, line in zip(causes, lines, strict=False) if cause in line] == causes


OVERRIDES = [
    ("a,b\n김,1".encode("cp949"), "--encoding cp949", "김 | 1"),
    ("a,b\nŁódź,1".encode("cp1250"), "--encoding cp1250", "Łódź | 1"),
    ("a,b\nx,01/02/2024", "--dates mdy", "x | 2024-01-02"),
    ("a,b\nx,24/01/05", "--dates ymd", "x | 2024-01-05"),
    ('A,b\n="007",1\n,12345678901.25', "--fill-down a", "007 | 12345678901.25"),
    ("a;b\nx;1.234", "--decimal .", "x | 1.234"),
    ("a,b\nShell,1\nTotal,5\nBP,2", "--totals drop", "Shell | 1\nBP | 2"),
    *((f"a{mark}b\nx y{mark}1", f"--delimiter '{mark}'", "x y | 1") for mark in ",;|"),
    ("a\tb\nx,y\t1", "--delimiter tab", "x,y | 1"),
    ("a,b\nx,y", "--delimiter none", "a,b\nx,y"),
    (workbook(Sales=ROWS, Staff=[["name", "age"], ["Li", 30]]), "--sheet Staff", "name | age\nLi | 30"),
]


async def test_each_option_overrides_what_would_be_guessed(chat):
    commands = [f"{DATA} query {n} {option} 2>/dev/null; echo ===" for n, (_, option, _) in enumerate(OVERRIDES)]
    ran = await chat.bash("\n".join(commands), {str(n): each[0] for n, each in enumerate(OVERRIDES)})
    for (_, option, rows), output in zip(OVERRIDES, ran.output.split("===")[:-1], strict=True):
        assert output.strip().endswith(rows), option


async def test_sheets_are_tables_that_can_be_joined(chat):
    book = workbook(Sales=ROWS, Staff=[["region", "name"], ["华东地区", "Li"], [None, "Wu"]])
    sql = "SELECT name, median(revenue) AS m FROM Sales JOIN Staff USING (region) GROUP BY 1"
    ran = await chat.bash(f"{DATA} query b.xlsx --fill-down region --sql '{sql}'", {"b.xlsx": book})
    assert ran.output.splitlines() == ["name | m", "Li | 5600.25", "Wu | 5600.25"]


async def test_text_stays_text_in_what_is_written(chat):
    text = "=name,zip,country,mark,share,day\n=1+1,00501,NA,Reë 👨‍🔬 ✅,12%,2024-01-05\n"
    ran = await chat.bash(f"for s in xlsx csv; do {DATA} query f --out ../outputs/r.$s; done", {"f": text})
    head, row = openpyxl.load_workbook(io.BytesIO(ran.sent["r.xlsx"])).active.rows
    assert [cell.value for cell in row] == ["=1+1", "00501", "NA", "Reë 👨‍🔬 ✅", 0.12, datetime(2024, 1, 5)]
    assert head[0].data_type == row[0].data_type == "s"
    assert [line[:6] for line in ran.sent["r.csv"].decode("utf-8-sig").splitlines()] == ["'=name", "'=1+1,"]


async def test_a_csv_sent_in_telegram_comes_back_as_a_chart(chat):
    commands = "".join(examples("data-analysis", "bash"))
    upload = "sales.csv", CLEAN.encode("gb18030")
    ran = await chat.calls(("load_skill", {"name": "data-analysis"}), ("bash", {"command": commands}), file=upload)
    assert "- revenue: number, 0 empty, sum 11165.5, min -35, median 1200.5" in ran.output
    assert "华东地区 | 11200.5\n华北地区 | -35" in ran.output
    (picture,) = ran.sent.values()
    chart = Image.open(io.BytesIO(picture)).convert("RGB")
    assert chart.getpixel((chart.width // 3, chart.height // 2)) == (0x25, 0x63, 0xA8)  # within the tall bar


CHARTS = {
    "stacked": ("substr(day, 1, 7), region, revenue", {"2024-02", "华北地区", "10,000"}),
    "line": ("day, revenue", {"Feb", "10,000"}),
    "scatter": ("revenue, 2 * revenue AS twice", {"twice", "20,000"}),
    "pie": ("day, abs(revenue)", {"2024-03-01  89.0%"}),
    "histogram": ("revenue", {"revenue", "Count"}),
}


async def test_each_kind_of_chart_is_labelled(chat):
    """In one thread, so that matplotlib lists the fonts only once."""
    for kind, (columns, labels) in CHARTS.items():
        options = f"--kind {kind} --sql 'SELECT {columns} FROM data' --title '$_^$' --out ../outputs/c.svg"
        drawing = (await chat.bash(f"{DATA} chart f {options}", {"f": CLEAN})).sent["c.svg"].decode()
        assert labels | {"$_^$"} <= set(re.findall("<!-- (.*) -->", drawing))


async def test_letters_that_no_font_has_are_reported_rather_than_drawn_as_boxes(chat):
    ran = await chat.bash(f"{DATA} chart f --out ../outputs/c.png", {"f": "a,b\n\U00030000,1"})
    assert "No installed font has \U00030000" in ran.output
    assert ran.sent == {}


@given(st.integers(-(10**13), 10**13), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_any_grouped_amount_is_read_back(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert values["number"](text, marks[0]) == cents / 100


@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %X", "%A, %B %d, %Y %X", "%d %b %Y %X"]),
)
def test_any_moment_is_read_back(moment, spelling):
    assert values["date"](moment.strftime(spelling), "mdy") == str(moment.replace(microsecond=0))
