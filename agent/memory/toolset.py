from agent.toolset import Toolset


class Memory(Toolset):
    pass
