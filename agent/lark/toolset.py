from agent.toolset import Toolset


class Lark(Toolset):
    pass
