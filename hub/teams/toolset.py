from hub.hub_toolset import HubToolset


class ChatHistory(HubToolset):
    pass
