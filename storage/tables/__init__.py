"""The schema. Times are Unix seconds. A change here needs a migration."""

from storage.tables import core, mcp, skills
from storage.tables.columns import metadata

__all__ = ["core", "mcp", "metadata", "skills"]
