"""The terminal workbench, on the Python client."""
