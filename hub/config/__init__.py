"""What config.yaml may hold, and how it is read, watched and saved."""
