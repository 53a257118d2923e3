"""/login."""
