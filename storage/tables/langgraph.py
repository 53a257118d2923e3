"""The tables for the LangGraph API."""
