from agent.toolset import Toolset


class Browser(Toolset):
    pass
