"""A report as one HTML file that loads nothing and runs nothing."""

import base64
from html import escape
from pathlib import Path

import markup
from citations import Report
from markdown_it.tree import SyntaxTreeNode as Node

_STYLE = Path(__file__).parent.parent / "assets" / "report.css"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CONTENTS_FROM = 5  # sections


def _html(node: Node, folder: Path) -> str:
    inner = "".join(_html(child, folder) for child in node.children)
    match node.type:
        case "root" | "inline":
            return inner
        case "text":
            return escape(node.content)
        case "softbreak" | "hardbreak" | "hr":
            return f"<{node.tag}>"
        case "code_inline":
            return f"<code>{escape(node.content)}</code>"
        case "fence" | "code_block":
            return f"<pre><code>{escape(node.content)}</code></pre>"
        case "citation":
            return f'<sup><a href="#source-{node.content}">[{node.content}]</a></sup>'
        case "image":
            picture = markup.picture(node, folder)
            source = f"data:{picture.media_type};base64,{base64.b64encode(picture.data).decode()}"
            return f'<img src="{source}" alt="{escape(node.content)}"><small class="caption">{inner}</small>'
        case "heading":
            return f'<{node.tag} id="{_anchor(node)}">{inner}</{node.tag}>'
        case "table":
            return f'<div class="scroll"><table>{inner}</table></div>'
    attributes = "".join(f' {name}="{escape(str(value))}"' for name, value in node.attrs.items())
    return inner if node.hidden else f"<{node.tag}{attributes}>{inner}</{node.tag}>"


def _anchor(heading: Node) -> str:
    return f"line-{heading.map[0] if heading.map else 0}"


def write(report: Report, folder: Path, path: Path) -> None:
    for table in (node for block in report.blocks for node in block.walk() if node.type == "table"):
        for index, column in enumerate(zip(*markup.cells(table), strict=True)):
            for cell in column if markup.is_figures(table, index) else ():
                cell.attrs["style"] = "text-align:right"
    parts = [_html(block, folder) for block in report.blocks]
    if len(sections := [block for block in report.blocks if block.tag == "h2"]) >= _CONTENTS_FROM:
        links = "".join(f'<a href="#{_anchor(h)}">{escape(markup.text_of(h))}</a>' for h in sections)
        parts.insert(report.blocks.index(sections[0]), f"<nav>{links}</nav>")
    for number, source in report.sources.items():
        parts.append(f'<p class="source" id="source-{number}">[{number}] {_html(source, folder)}</p>')
    body = "\n".join(parts)
    path.write_text(
        f'<!doctype html>\n<html lang="{markup.east_asian(body)}"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(report.title)}</title><style>{_STYLE.read_text()}</style></head>\n<body>{body}</body></html>\n",
        "utf-8",
    )
