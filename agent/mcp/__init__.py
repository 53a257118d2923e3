"""The mcp tools."""
