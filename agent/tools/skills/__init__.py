"""Skills as the agent meets them: listed in the prompt, loaded on demand, and drafted with a person."""

from agent.tools.skills.toolset import Skills

__all__ = ["Skills"]
