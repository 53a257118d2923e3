"""A browser for the agent."""
