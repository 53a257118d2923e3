from agent.toolset import Toolset


class Web(Toolset):
    pass
