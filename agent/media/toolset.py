from agent.toolset import Toolset


class Media(Toolset):
    pass
