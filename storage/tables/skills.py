"""The tables for skills."""
