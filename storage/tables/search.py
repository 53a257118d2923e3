"""The tables for searching conversations."""
