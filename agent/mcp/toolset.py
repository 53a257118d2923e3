from agent.toolset import Toolset


class Mcp(Toolset):
    pass
