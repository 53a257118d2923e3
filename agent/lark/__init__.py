"""Lark's command line, run for a person outside the sandbox."""
