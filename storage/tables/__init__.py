"""The schema. Times are Unix seconds. A change here needs a migration."""

from storage.tables import (
    agent,
    allowances,
    cluster,
    core,
    direct,
    keeping,
    langgraph,
    logins,
    mcp,
    memory,
    schedules,
    skills,
    teams,
    watching,
)
from storage.tables.columns import metadata

__all__ = [
    "agent",
    "allowances",
    "cluster",
    "core",
    "direct",
    "keeping",
    "langgraph",
    "logins",
    "mcp",
    "memory",
    "metadata",
    "schedules",
    "skills",
    "teams",
    "watching",
]
