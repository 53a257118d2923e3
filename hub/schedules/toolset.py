from hub.hub_toolset import HubToolset


class Schedules(HubToolset):
    pass
