"""The `bash` tool, and the places where its commands can run."""
