"""Turns the entries of `plugins` into toolsets."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any

import structlog
from pydantic import BaseModel, ValidationError

from agent.toolset import Resources, Toolset
from channels.contract import Channel
from commands.registry import COMMANDS
from hub import logs
from hub.config.schema import plug_in
from hub.home import StartError
from hub.plugins.authorising import Authorisation
from hub.plugins.contract import Plugin
from hub.plugins.settings import PluginEntry

log = structlog.get_logger()
_COMMAND_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")  # what every platform's menu takes
_added: list[str] = []


class PluginError(StartError):
    """Stops the start only if the plug-in is required."""


@contextmanager
def _blaming(entry: PluginEntry) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:  # its own text would repeat the values, secrets included
        faults = (f"{'.'.join(map(str, ('config', *fault['loc'])))}: {fault['msg']}" for fault in error.errors())
        raise PluginError(f"plug-in {entry.use}: {'; '.join(faults)}") from None
    except (Exception, SystemExit) as error:  # noqa: BLE001  it is other people's code
        raise PluginError(f"plug-in {entry.use}: {type(error).__name__}: {logs.reason(error)}") from None


def load(entry: PluginEntry) -> tuple[type[Plugin[Any]], BaseModel]:
    with _blaming(entry):
        if not (isinstance(kind := resolve_name(entry.use), type) and issubclass(kind, Plugin)):
            raise TypeError("it is not a subclass of hub.plugins.contract.Plugin")
    if kind.overrides("rights") and not entry.required:
        # Once it cannot be imported, nothing tells that it was one.
        raise StartError(f"plug-in {entry.use} is an authorisation provider, so it needs `required: true`")
    with _blaming(entry):
        settings = kind.settings_model.model_validate(entry.config)
        logs.hide_secrets_in(settings.model_dump())
    return kind, settings


def channels_of(entries: Sequence[PluginEntry]) -> dict[str, type[Channel[Any]]]:
    """Needed to read the settings, so before any plug-in starts."""
    found: dict[str, type[Channel[Any]]] = {}
    for entry in entries:
        try:
            found = {**load(entry)[0].channels, **found}
        except PluginError as error:
            _give_up(entry, error)
    return found


def toolsets_of(entries: Sequence[PluginEntry]) -> list[Callable[[Resources], Toolset]]:
    """In the list's order, behind the authorisation that asks all their providers."""
    while _added:  # an embedded client may have run the service before
        COMMANDS.pop(_added.pop(), None)
    return [Authorisation, *(partial(_start, entry) for entry in entries)]


def _start(entry: PluginEntry, resources: Resources) -> Toolset:
    try:
        kind, settings = load(entry)
        with _blaming(entry):
            plugin = kind(resources, settings)
            _add_commands(plugin)
        plug_in(kind.channels)
    except PluginError as error:
        _give_up(entry, error)
        return Toolset(resources)
    log.info("plug-in loaded", plugin=entry.use)
    return plugin


def _give_up(entry: PluginEntry, error: PluginError) -> None:
    if entry.required:
        raise error
    log.error("a plug-in is left out", reason=str(error))


def _add_commands(plugin: Plugin[Any]) -> None:
    for command in plugin.commands:
        if command.name in COMMANDS:
            raise ValueError(f"there is already a command /{command.name}")
        if not _COMMAND_NAME.fullmatch(command.name):
            raise ValueError(f"the command {command.name!r} needs a name of up to 32 lower-case letters, digits or _")
        if not 0 < len(command.summary) <= 100 or {*"{}\n"} & {*command.summary}:
            raise ValueError(f"/{command.name} needs a docstring of one line, up to 100 characters, without braces")
    COMMANDS.update({command.name: command for command in plugin.commands})
    _added.extend(command.name for command in plugin.commands)
