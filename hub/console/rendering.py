"""Turns a template into a page in its reader's language.

Every template has `t`, `me` (None when signed out), `request` and `language`, and the filters `markdown` and `moment`.
The macros in forms.html also read `typed`, the form as it was sent, and `problem`, why it was refused.
"""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, FileSystemLoader, pass_context
from jinja2.runtime import Context
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from channels.markdown.tokens import tokenize
from commands.voice import catalogue_of, language_of
from hub.services.core import Problem

STATIC = Path(__file__).with_name("static")
_HTML = MarkdownIt("commonmark", {"breaks": True})
_LINKABLE = ("http://", "https://", "mailto:")


def _defuse(token: Token) -> None:
    """Only web links stay links, and a picture becomes one: loading it would tell a stranger what its address holds."""
    target = str(token.attrs.get("href") or token.attrs.get("src") or "")
    link: dict[str, str | int | float] = {"href": target, "rel": "noopener noreferrer", "target": "_blank"}
    if token.type in ("link_open", "image"):
        token.attrs = link if target.lower().startswith(_LINKABLE) else {}
    elif style := token.attrs.pop("style", None):  # a column's alignment, which the content policy would refuse
        token.attrs["class"] = str(style).replace("text-align:", "align-")


def _unpictured(token: Token) -> list[Token]:
    _defuse(token)
    if token.type != "image":
        return [token]
    label = Token("text", "", 0, content=token.content or str(token.attrs.get("href", "")))
    return [Token("link_open", "a", 1, attrs=token.attrs), label, Token("link_close", "a", -1)]


def markdown(text: str) -> Markup:
    """HTML in the text stays text."""
    tokens = tokenize(text)
    for token in tokens:
        _defuse(token)
        if token.children:
            token.children = [each for child in token.children for each in _unpictured(child)]
    return Markup(_HTML.renderer.render(tokens, _HTML.options, {}))


@pass_context
def moment(context: Context, when: float | datetime | None) -> Markup:
    """In the installation's time zone."""
    if not when:
        return Markup("–")
    at = when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)
    at = at.astimezone(context["request"].app.state.hub.config.settings.timezone)
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(at.isoformat("T", "seconds"), f"{at:%F %R}")


templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {"markdown": markdown, "moment": moment}


def language(request: Request) -> str:
    """The person's own choice, then their browser's, then the installation's."""
    actor = getattr(request.state, "actor", None)
    asked = [each.partition(";")[0].strip() for each in request.headers.get("accept-language", "").split(",")]
    return language_of(actor.person.language if actor else "", *asked, request.app.state.hub.config.settings.language)


def translate(language: str, message: str | Problem, /, **values: object) -> str:
    """Plain text, which a template then escapes like any other."""
    if isinstance(message, Problem):
        values, message = message.values, message.message
    return catalogue_of(language).gettext(message).format(**{"p": "/", **values}) if message else ""


def render(request: Request, template: str, /, **values: object) -> str:
    spoken = language(request)
    given = {"t": partial(translate, spoken), "me": getattr(request.state, "actor", None), "language": spoken}
    return templates.get_template(template).render({**given, "request": request, "typed": {}, "problem": None} | values)


def page(request: Request, template: str, /, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(render(request, template, **values).encode(errors="replace"), status)


def redirect(request: Request, path: str) -> Response:
    """Go to a whole page, also from an htmx request."""
    if "hx-request" in request.headers:
        return Response(status_code=204, headers={"HX-Redirect": path})
    return RedirectResponse(path, 303)
