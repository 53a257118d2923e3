"""The smaller sections of DeerFlow's config.yaml. Each takes the keys that it maps, and the rest is reported."""

from hub.importing.source import Block, Source, block, entries
from hub.importing.target import LEFT, TO_DO, Target

_SEARCH_KEYS = {"tavily": "TAVILY_API_KEY", "brave": "BRAVE_SEARCH_API_KEY", "infoquest": "INFOQUEST_API_KEY"}
_OWN_TOOLS = ("deerflow.sandbox.", "deerflow.community.browser_automation", "deerflow.community.ddg_search")
_SERVICES = {"mem0": ("MEM0_API_KEY", None), "openviking": ("OPENVIKING_API_KEY", "http://127.0.0.1:1933")}


def bring(source: Source, target: Target) -> None:
    source.config.pop("config_version", None)
    source.config.pop("tool_groups", None)
    for part in (_limits, _tools, _sandbox, _outside, _memory, _tracing):
        with target.attempt(part.__name__.lstrip("_")):
            part(source, target)


def _taken(given: Block, *same: str, **renamed: str) -> Block:
    """Those keys that are set, under Hubbub's names."""
    pairs = {key: key for key in same} | renamed
    return {ours: value for ours, theirs in pairs.items() if (value := given.pop(theirs, None)) not in (None, "")}


def _limits(source: Source, target: Target) -> None:
    if (level := source.config.pop("log_level", "info")) != "info":
        target.put("logging.level", level)
    if (budget := block(source.config.get("token_budget"))).get("enabled") and "max_tokens" in budget:
        target.put("budgets.turn_tokens", source.config.pop("token_budget")["max_tokens"])
    if (guardrails := block(source.config.get("guardrails"))).get("enabled"):
        provider = block(guardrails.get("provider"))
        if str(provider.get("use")).endswith(":AllowlistProvider"):
            rules = block(source.config.pop("guardrails")["provider"].get("config"))
            only = {"*": "deny"} | {str(name): "allow" for name in entries(rules.get("allowed_tools"))}
            denied = {str(name): "deny" for name in entries(rules.get("denied_tools"))}
            target.put("agent.tools", denied if rules.get("allowed_tools") is None else only | denied)
    for key in ("guardrails", "authorization"):
        if block(source.config.pop(key, None)).get("enabled"):
            target.note(TO_DO, f"the limits under `{key}` no longer hold: set `roles`, or write a plug-in")
    if source.config.pop("plugins", None):
        target.note(LEFT, "plugins: they are written for DeerFlow's interface. See docs/plugins.md")


def _tools(source: Source, target: Target) -> None:
    others: Block = {}
    for given in map(block, entries(source.config.pop("tools", None))):
        name, use = given.get("name"), str(given.get("use"))
        provider = use.removeprefix("deerflow.community.").partition(".")[0]
        if name == "web_search" and provider in (*_SEARCH_KEYS, "searxng"):
            key = {"api_key": f"${_SEARCH_KEYS[provider]}"} if provider in _SEARCH_KEYS else {}
            target.put("web.search", {"provider": provider} | key | _taken(given, "api_key", "base_url", "max_results"))
        elif name in ("browser_navigate", "web_capture"):
            target.put("browser.enabled", True)
            if given.get("cdp_url"):
                target.note(TO_DO, "set browser.cdp_url if the agent should browse in that Chrome")
        elif not use.startswith(_OWN_TOOLS):
            others[f"{name} ({provider})"] = True
    target.left_over("tools", others)


def _sandbox(source: Source, target: Target) -> None:
    given = block(source.config.pop("sandbox", None))
    use = str(given.get("use")).lower()
    sandbox = _taken(given, timeout="bash_command_timeout")
    if "e2b" in use:
        sandbox |= {"kind": "e2b", "e2b": _taken(given, "api_key", "template", "domain")}
    elif "aio" in use and given.pop("provisioner_url", None):
        sandbox["kind"] = "kubernetes"
        target.note(TO_DO, "sandbox: Hubbub makes its pods itself, and needs the rights in docs/sandbox.md")
    elif "aio" in use:
        sandbox |= {"kind": "docker"} | _taken(given, "image")
    if "kind" in sandbox:
        sandbox |= _taken(given, max_sandboxes="replicas", idle_seconds="idle_timeout")
    if "kind" in sandbox or "local" in use:
        del given["use"]
    if "kind" in sandbox or given.get("allow_host_bash"):
        target.note(TO_DO, "commands run in a sandbox with no network here, unless you set sandbox.network")
    for key, value in sandbox.items():
        target.put(f"sandbox.{key}", value)
    target.left_over("sandbox", given)


def _outside(source: Source, target: Target) -> None:
    for name, agent in block(source.config.pop("acp_agents", None)).items():
        given = block(agent)
        taken = _taken(given, "command", "args", "description", "env", auto_approve="auto_approve_permissions")
        target.put(f"outside.agents.{name}", taken)
        target.left_over(f"acp_agents.{name}", given)
        target.note(TO_DO, "outside agents are for admins only, unless you set their `roles`")


def _memory(source: Source, target: Target) -> None:
    given = block(source.config.pop("memory", None))
    options = block(given.pop("backend_config", None))
    if given.pop("enabled", True) is False:
        target.put("memory.enabled", False)
    if given.pop("injection_enabled", True) is False:
        target.put("memory.profile_tokens", 0)
        target.put("memory.recall_tokens", 0)
    if (kind := str(given.pop("manager_class", "deermem"))) in _SERVICES:
        variable, url = _SERVICES[kind]
        service = {"kind": kind} | ({"base_url": url} if url else {}) | _taken(options, "base_url")
        if (variable := options.pop("api_key_env", variable)) in target.env or kind == "mem0":
            service["api_key"] = f"${variable}"
        if options.pop("auth_mode", None) == "trusted":
            service |= {"user": "hubbub"} | _taken(options, "account")
        target.put("memory.service", service)
    if kind not in ("deermem", "noop"):
        target.note(LEFT, f"what {kind} holds: export each person's, and give it to `hubbub memory import`")
    rest = {key: value for key, value in (given | options).items() if key not in ("storage_path", "manifest_filename")}
    target.left_over("memory", rest)


def _tracing(source: Source, target: Target) -> None:
    """DeerFlow sets it in .env, and sends what people write."""

    def on(*names: str) -> bool:
        return any(source.env.get(name, "").lower() in ("1", "true", "yes", "on") for name in names)

    def references(prefixes: str, **keys: str) -> Block:
        names = {key: [f"{p}_{name}" for p in prefixes.split() for name in each.split()] for key, each in keys.items()}
        found = {key: next((f"${name}" for name in each if name in source.env), None) for key, each in names.items()}
        return {"text": True} | _taken(found, *found)

    if on("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LANGCHAIN_TRACING"):
        keys = references("LANGSMITH LANGCHAIN", api_key="API_KEY", project="PROJECT", endpoint="ENDPOINT")
        target.put("tracing.langsmith", keys)
    if on("LANGFUSE_TRACING"):
        keys = references("LANGFUSE", public_key="PUBLIC_KEY", secret_key="SECRET_KEY", endpoint="BASE_URL HOST")
        target.put("tracing.langfuse", keys)
    if on("MONOCLE_TRACING"):
        exporters = source.env.get("MONOCLE_EXPORTERS", "file").replace(",", " ").split()
        target.put("tracing.monocle", {"text": True, "exporters": exporters})
