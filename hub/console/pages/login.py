"""Signing in and out, and the owner's password."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from commands.voice import later
from hub.api.auth import SESSION_COOKIE, Owner, TheHub, api_token
from hub.console.rendering import page, redirect
from hub.services import logins
from hub.services.core import Problem
from storage import tokens

router, public = APIRouter(), APIRouter()
Typed = Annotated[str, Form()]
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")  # browsers read //host and /\host as another site


def _enter(request: Request, session: str, path: str) -> Response:
    response = redirect(request, path)
    secure = request.headers.get("origin", "").startswith("https:")  # what the browser sees, whatever a proxy says
    response.set_cookie(SESSION_COOKIE, session, logins.SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@public.get("/login")
async def login_form(request: Request, hub: TheHub) -> Response:
    return page(request, "login.html", me=None, has_password=await logins.has_password(hub))


@public.post("/login")
async def log_in(request: Request, hub: TheHub, password: Typed = "", next: str = "/") -> Response:
    try:
        session = await logins.by_password(hub, request.client.host if request.client else "", password)
    except Problem as problem:
        return page(request, "login.html", problem.status, me=None, problem=problem, has_password=True)
    return _enter(request, session, next if _OWN_PATH.fullmatch(next) else "/")


@public.get("/login/link")
async def link_form(request: Request, hub: TheHub, code: str = "") -> Response:
    """Chat apps fetch a link to preview it, so only the button uses it up."""
    actor = await logins.whose_link(hub, code)
    return page(request, "login_link.html", me=None, name=actor.person.name, code=code)


@public.post("/login/link")
async def use_link(request: Request, hub: TheHub, code: Typed = "") -> Response:
    actor, session = await logins.by_link(hub, code)
    if actor.owner and not await logins.has_password(hub):
        return _enter(request, session, "/settings/password")
    return _enter(request, session, "/" if actor.admin else "/chat")


@router.post("/logout")
async def log_out(request: Request, hub: TheHub) -> Response:
    await hub.db.write(tokens.end, "session", request.cookies.get(SESSION_COOKIE, ""))
    (response := redirect(request, "/login")).delete_cookie(SESSION_COOKIE)
    return response


@router.get("/settings/password")
async def password_form(request: Request, hub: TheHub, _: Owner) -> Response:
    return page(request, "password.html", first=not await logins.has_password(hub))


@router.post("/settings/password")
async def set_password(
    request: Request, hub: TheHub, actor: Owner, password: Typed = "", again: Typed = ""
) -> Response:
    if api_token(request):  # or revoking a stolen token would not shut its thief out
        raise Problem(403, later("A token cannot set the password. Sign in to the console."))
    try:
        if password != again:
            raise Problem(422, later("The two passwords differ."), "again")
        return _enter(request, await logins.set_password(hub, actor, password), "/settings")
    except Problem as problem:
        return page(request, "password.html", problem.status, problem=problem, first=not await logins.has_password(hub))
