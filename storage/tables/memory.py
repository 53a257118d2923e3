"""The tables for memory."""
