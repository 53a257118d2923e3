"""DeerFlow's `channels`."""

from agent.settings import DEFAULT_AGENT
from hub.config.schema import adapter, platforms
from hub.importing.source import Block, Source, block, entries, filled_in
from hub.importing.target import LEFT, TO_DO, Target

_PLATFORMS = {"buzz": "nostr"}
_RENAMED = {"relay_url": "relays", "base_url": "api_base", "cdn_base_url": "cdn_base"}
_COMPANY_KEYS = {"wecom": "bot_id", "dingtalk": "client_id"}  # where user ids are a company's own
_DEFAULT_AGENTS = ("lead_agent", "lead-agent", DEFAULT_AGENT)


def name_of(theirs: str) -> str:
    return _PLATFORMS.get(theirs, theirs)


def bring(source: Source, target: Target, agents: list[str]) -> dict[str, list[str]]:
    """Returns who was allowed on each channel that was on. An empty list stands for everyone."""
    given, allowed = block(source.config.pop("channels", None)), {}
    for state in source.states:  # what was entered in its web pages
        for name, entered in source.settings_in(state / "channels/runtime-config.json").items():
            given[name] = block(given.get(name)) | block(entered)
    session = block(given.pop("session", None))
    for theirs, keys in given.items():
        if not block(keys).get("enabled"):
            continue
        users = [user for user in map(str, entries(keys.get("allowed_users"))) if not user.startswith("@")]
        allowed[name := name_of(theirs)] = filled_in(users, source.env)
        if name not in platforms():
            target.note(LEFT, f"channels.{theirs}: Hubbub has no such platform")
            continue
        if len(users) < len(entries(keys.pop("allowed_users", None))):
            target.note(LEFT, f"channels.{name}.allowed_users: handles such as @name. List ids, or pair those people")
        if not users and theirs != "buzz":  # which let nobody in
            target.note(
                TO_DO,
                f"channels.{name}: an empty allowed_users meant everyone in DeerFlow, and means only paired people "
                'here. Pair them, list their ids, or write ["*"] for everyone',
            )
        if (key := _COMPANY_KEYS.get(name)) and (here := block(block(target.document.get("channels")).get(name))):
            other = filled_in(here.get(key), target.env) != filled_in(keys.get(key), source.env)
            target.other_companies |= {name} if other and not target.may_set(here) else set()
        with target.attempt(f"channels.{name}"):
            choices = _choices(f"channels.{name}.session", session | block(keys.pop("session", None)), target, agents)
            keys = {_RENAMED.get(key, key): value for key, value in keys.items() if value not in (None, "")}
            known = {key: keys.pop(key) for key in adapter(name).settings_model.model_fields if key in keys}
            if "relays" in known:
                known["relays"] = entries(known["relays"])
            target.put(f"channels.{name}", known | choices | ({"allowed_users": users} if users else {}))
            target.left_over(f"channels.{name}", keys)
    return allowed


def _choices(where: str, session: Block, target: Target, agents: list[str]) -> Block:
    context, choices = dict(block(session.pop("context", None))), Block()
    agent = str(session.get("assistant_id") or DEFAULT_AGENT).lower().replace("_", "-")
    if agent in (*agents, *_DEFAULT_AGENTS):
        session.pop("assistant_id", None)
        choices |= {} if agent in _DEFAULT_AGENTS else {"agent": agent}
    if context.get("model_name") in target.model_names:
        choices["model"] = context.pop("model_name")
    target.left_over(where, session | context)
    return choices
