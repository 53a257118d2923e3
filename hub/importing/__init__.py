"""Moving in from DeerFlow."""
