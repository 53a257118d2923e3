import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from channels.markdown import Code, Prose, Span, Table, parse, split, to_markdown, to_text, utf16_length
from commands.voice import literal

TOKENS = [
    *"*_`~|<>[]()!#\\&-+=:.$ \n",
    *[
        "**",
        "~~",
        "\n\n",
        "\n- ",
        "\n1. ",
        "\n7. ",
        "\n> ",
        "\n  - ",
        "\n```\n",
        "\n## ",
        "\n    ",
        "&amp;",
        "&#10;",
        "<b>",
    ],
    *[
        "\n\n|a|b|\n|-|-|\n",
        "](https://e.com/a_b)",
        "](x)",
        "你好",
        "。",
        "😀",
        "word",
        "word ",
        " w",
        "\x00",
        "\ud800",
    ],
]
markdown = st.lists(st.sampled_from(TOKENS), max_size=40).map("".join)


def text_length(document):
    return utf16_length(to_text(document))


def byte_length(document):
    return len(to_markdown(document).encode())


def squeezed(text):
    return re.sub(r"(?m)^[> ]*> $|[\s\u200b]", "", text)


@pytest.mark.parametrize("text", ["", " \n\t", "\u200b", "```\n```", "#"])
def test_a_document_that_shows_nothing_is_false(text):
    assert not parse(text)
    assert split(parse(text), text_length, 10) == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("one\ntwo\r\n\r\n\r\nthree", "one\ntwo\n\nthree"),
        ("<b>raw</b> <std::vector>\n\n<!-- note -->", "<b>raw</b> <std::vector>\n\n<!-- note -->"),
        ("![cat](https://e.com/c.png)", "cat (https://e.com/c.png)"),
        ("[run](javascript:go()) [file](/tmp/a.pdf)", "run (javascript:go()) file (/tmp/a.pdf)"),
        ('[a](https://e.com "title") <a@e.com>', "a (https://e.com) (title) a@e.com"),
        ("[1]: https://e.com", "[1]: https://e.com"),
        ("|a|b|\n|-|-|\n|1|2|3|", "a  b\n-  ---\n1  2|3"),
        ("|名前|n|\n|-|-:|\n|a|10|", "名前   n\n----  --\na     10"),
        ("```py title=a.py\nx\n```", "title=a.py\n\nx"),
        ("42.", "42."),
        (r"\[1\] \[see a\_b\] $$ or $$$, \\\\srv\\a C:\\a **C:\a**", r"[1] [see a_b] $$ or $$$, \\srv\a C:\a C:\a"),
        ("**A**pple, *2*3* _b_ __Big__ **x**(y) (**z**)**w**", "Apple, 2*3 b Big x(y) (z)w"),
        ("|a|\n|-|\n|1<br>2|\n|`<br>`|", "a\n----\n1 2\n<br>"),
        ("~~~hello", "hello"),
        ("1. a\n1. b\n   - c\n9. d", "1. a\n2. b\n   • c\n9. d"),
        ("a\x00\x1b\ud800b", "a\ufffd\ufffd\ufffdb"),
    ],
)
def test_what_a_reader_sees(text, shown):
    document = parse(text)
    assert (to_text(document), document.source) == (shown, text)


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 = 24 and (a+b)*c*(d)",
        "x**2 + y**2 <= 2**10",
        "__init__ in pkg/__main__.py, or self._a_ ^_^ ^_^",
        "https://e.com/_a_/b?c=__D__",
        ">= 3 items\n>50% of them",
    ],
)
def test_sums_names_and_addresses_are_not_markup(text):
    assert to_text(parse(text)) == text
    shown = MarkdownIt().parse(to_markdown(parse(text)))[1].children
    assert "".join(token.content or "\n" * (token.type == "softbreak") for token in shown) == text


@pytest.mark.parametrize(
    "url", ["https://e.org/wiki/Python_(language)", "https://e.org/wiki/苹果_(公司)", "http://e.org:81/@a/b_/c"]
)
def test_a_bare_address_stays_one_link(url):
    assert to_markdown(parse(f"(see {url}).")) == f"(see <{url}>)."


@pytest.mark.parametrize("opener", ["> ", "- ", "1. ", "[", "![", "*", "**a "])
def test_nothing_is_dropped_however_deep(opener):
    assert to_text(parse(opener * 500 + "deep\n\nafter")).endswith("deep\n\nafter")


def test_only_web_and_mail_addresses_are_links():
    [(prose, _)] = parse(
        "[a](HTTP://e.com/a b) [b](<https://e.com/好 x>) [c](mailto:c@e.com) [d](tg://user?id=1)"
    ).blocks
    assert [span.url for span in prose.spans if span.url] == ["https://e.com/%E5%A5%BD%20x", "mailto:c@e.com"]


def test_bold_works_next_to_chinese_punctuation_and_stays_bold_for_strict_parsers():
    document = parse("**你好。**世界")
    assert document.blocks[0].content == Prose((Span("你好。", bold=True), Span("世界")))
    assert "<strong>你好。" in MarkdownIt().render(to_markdown(document))


@pytest.mark.parametrize(
    "text",
    [
        "Use my_var_name (2 * 3 < 7, ~5%) & see C:\\Users, a[0], #1 or https://e.com/a_b?c=d&e=f!",
        "## Plan\n\n**now** *or* ~~never~~ `a*b` [notes](https://example.com/a_b)",
        "3. a\n   - b\n\n     ```py\n     x\n     ```\n4. c\n\n> q\n>\n> r",
        "\\*not bold\\* \\`x\\`\n\\# no heading\n1\\. no list",
        "````\n```\n````",
    ],
)
def test_normal_markdown_comes_back_as_it_was(text):
    assert to_markdown(parse(text)) == text


def test_a_line_separator_does_not_make_stars_of_emphasis():
    assert to_text(parse(to_markdown(parse("+***\u2028*:::&*.:")))) == to_text(parse("+***\u2028*:::&*.:"))


def test_platforms_choose_tables_headings_and_what_to_defuse():
    document = parse("# A\n### B @all `@all` $1\n|x|\n|-|\n|@all|")
    written = to_markdown(document, tables=False, headings=2, defuse=lambda t: t.replace("@", "＠"), escape="$")
    assert written == "# A\n\n**B ＠all `@all` \\$1**\n\n```\nx\n----\n@all\n```"


@given(markdown)
def test_no_word_is_lost_in_parsing(text):
    document = parse(text)
    languages = "".join(content.language for content, _ in document.blocks if isinstance(content, Code))
    assert (to_text(document) + languages).count("word") >= text.count("word")


@given(st.lists(st.sampled_from([*"\\[]()*=^.a", "$$", "C:", "\\srv", "x_ "]), max_size=12).map("".join))
def test_what_the_bot_escapes_is_taken_for_no_formula_or_path(value):
    assert to_text(parse(f"a {literal(value)}")) == f"a {value}".strip()


@given(markdown)
def test_literal_text_stays_literal(text):
    document = parse(text)
    assert squeezed(to_text(parse(to_markdown(document)))) == squeezed(to_text(document))


@given(st.text(" \n\ta1.)#-=>+好\u3000", max_size=12))
def test_the_shortcut_for_plain_prose_agrees_with_the_parser(text):
    assert to_text(parse(f"{text}a")) == to_text(parse(f"{text}&#97;")).replace("&#97;", "a")


@given(markdown, st.integers(8, 80), st.sampled_from([text_length, byte_length]))
def test_pieces_fit_and_lose_nothing(text, limit, measure):
    document = parse(text)
    pieces = split(document, measure, limit)
    assert all(piece and measure(piece) <= limit and to_text(piece).strip() for piece in pieces)
    joined = iter("".join(map(to_text, pieces)))
    assert all(character in joined for character in re.findall("[wrd你好😀]", to_text(document)))


def test_a_document_that_fits_is_measured_once_and_kept():
    document, measured = parse("short"), []
    assert split(document, lambda d: measured.append(d) or 5, 5)[0] is document
    assert len(measured) == 1


@pytest.mark.parametrize("separator", ["\n", "; "])
def test_f1_code_comes_back_exactly(separator):
    code = separator.join(f"    if a < b and c > d & e: f({n})" for n in range(260)) + "\n"
    pieces = split(parse(f"**Fix**\n```python\n{code}```"), byte_length, 2000)
    parts = [piece.blocks[-1].content for piece in pieces]
    assert "".join(part.text for part in parts) == code
    assert all(part.text.endswith(("\n", separator[-1])) and part.language == "python" for part in parts)
    assert all(to_markdown(piece).count("```") == 2 and not piece.source for piece in pieces)


@pytest.mark.parametrize(("unit", "measure", "count"), [("😀", text_length, 2), ("汉", byte_length, 3)])
def test_f2_length_is_in_the_platforms_unit(unit, measure, count):
    pieces = split(parse(unit * 3000), measure, 4096)
    assert (len(pieces), "".join(map(to_text, pieces))) == (count, unit * 3000)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("aaaa aaaa aaaa aa\n\nbb\ncc. dd ee ff gg hh", "aaaa aaaa aaaa aa"),
        ("aaaa aaaa aaaa aa\ncc. dd ee ff gg hh ii", "aaaa aaaa aaaa aa"),
        ("aaaa aaaa aaaa aa. dd ee ff gg hh ii jj", "aaaa aaaa aaaa aa."),
        ("aaaa aaaa aaaa aa bbbbbbbbbbbbbbbbbbbb", "aaaa aaaa aaaa aa"),
        ("👨‍👩‍👧" * 5, "👨‍👩‍👧" * 3),
    ],
)
def test_cuts_fall_on_the_best_boundary(text, first):
    assert to_text(split(parse(text), text_length, 30)[0]) == first


def test_tables_repeat_their_header_and_lists_keep_counting():
    pieces = split(parse("|n|name|\n|-|-|\n" + "".join(f"|{n}|x|\n" for n in range(50))), text_length, 100)
    tables = [content for piece in pieces for content, _ in piece.blocks]
    assert all(isinstance(table, Table) and table.rows[0][1] == (Span("name"),) for table in tables)
    assert [row[0][0].text for table in tables for row in table.rows[1:]] == [str(n) for n in range(50)]

    pieces = split(parse("1. item\n" * 50), text_length, 100)
    assert "\n".join(map(to_markdown, pieces)) == "\n".join(f"{n}. item" for n in range(1, 51))


@pytest.mark.parametrize("text", ["[a](https://e.com/{})", "|{}|\n|-|\n|a|\n|b|", "|a|\n|-|\n|b|\n|{}|\n|c|"])
def test_a_link_or_cell_longer_than_a_message_still_arrives(text):
    pieces = split(parse(text.format("z" * 500)), byte_length, 100)
    assert "".join(map(to_text, pieces)).count("z") == 500


@pytest.mark.parametrize("unit", ["word ", "**a** b ", "- item\n", "|a|b|\n|-|-|\n", "x"])
def test_splitting_measures_each_character_only_a_few_times(unit):
    document, sizes = parse(unit * (40_000 // len(unit))), []
    split(document, lambda d: sizes.append(text_length(d)) or sizes[-1], 500)
    assert sum(sizes) < 8 * sizes[0]


@pytest.mark.parametrize("unit", ["\\(a ", "\\[\n", "- \\[\n", "$$a", "\\\\a", "C:\\a"])
def test_a_formula_or_path_that_never_ends_loses_nothing(unit):
    assert to_text(parse(unit * 2000 + "end")).endswith("end")
