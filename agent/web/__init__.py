"""Searching the web, and fetching pages and feeds without reaching into private networks."""
