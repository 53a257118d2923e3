from agent.toolset import Toolset


class Outside(Toolset):
    pass
