"""The tables for teams."""
