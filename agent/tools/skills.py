from agent.toolset import Toolset


class Skills(Toolset):
    pass
