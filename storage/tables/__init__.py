"""The schema. Times are Unix seconds. A change here needs a migration."""

from storage.tables import agent, core, direct, langgraph, logins, mcp, memory, schedules, search, skills, teams
from storage.tables.columns import metadata

__all__ = [
    "agent",
    "core",
    "direct",
    "langgraph",
    "logins",
    "mcp",
    "memory",
    "metadata",
    "schedules",
    "search",
    "skills",
    "teams",
]
