from agent.toolset import Toolset


class Shell(Toolset):
    pass
