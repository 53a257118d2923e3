"""SKILL.md loading, scanning and installing, and the built-in skills."""
