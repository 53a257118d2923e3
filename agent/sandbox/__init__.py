"""The sandbox tools."""
