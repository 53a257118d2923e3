"""The schema. Times are Unix seconds. A change here needs a migration."""

from storage.tables import agent, core, mcp, memory, schedules, skills, teams
from storage.tables.columns import metadata

__all__ = ["agent", "core", "mcp", "memory", "metadata", "schedules", "skills", "teams"]
