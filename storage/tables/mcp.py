"""The tables for mcp."""
