"""/memory."""
