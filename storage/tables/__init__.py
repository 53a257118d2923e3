"""The schema. Times are Unix seconds. A change here needs a migration."""

from storage.tables import agent, allowances, core, direct, langgraph, logins, mcp, memory, schedules, skills, teams
from storage.tables.columns import metadata

__all__ = [
    "agent",
    "allowances",
    "core",
    "direct",
    "langgraph",
    "logins",
    "mcp",
    "memory",
    "metadata",
    "schedules",
    "skills",
    "teams",
]
