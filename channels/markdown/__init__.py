"""Markdown is parsed once, then measured, split and rendered for each platform."""

from channels.markdown.document import Block, Code, Container, Content, Document, Prose, Rule, Span, Table
from channels.markdown.normalise import to_markdown
from channels.markdown.parser import parse
from channels.markdown.splitter import split
from channels.markdown.text import to_text, utf16_length

__all__ = [
    "Block",
    "Code",
    "Container",
    "Content",
    "Document",
    "Prose",
    "Rule",
    "Span",
    "Table",
    "parse",
    "split",
    "to_markdown",
    "to_text",
    "utf16_length",
]
