"""Starts conversations no faster than they can be served, so that a backlog costs neither memory nor others' time."""

import asyncio
from collections import OrderedDict

from hub.tasks import Lanes
from hub.turns.gate import Gate

SHORT_LINE = 8  # may wait for a slot, first come first served
PAUSE_SECONDS = 0.002  # and so at most one for each round of a busy event loop


class Backlog:
    def __init__(self, lanes: Lanes[int], gate: Gate) -> None:
        self._lanes, self._gate = lanes, gate
        self._waiting: OrderedDict[int, None] = OrderedDict()
        self._newest_next = False
        self.feeder: Lanes[None] = Lanes(self._feed)

    def add(self, conversation_id: int) -> None:
        if conversation_id in self._lanes or (not self._waiting and len(self._lanes) < self._gate.most + SHORT_LINE):
            self._lanes.wake(conversation_id)
        else:
            self._waiting[conversation_id] = None
            self._waiting.move_to_end(conversation_id)
            self.feeder.wake(None)

    async def _feed(self, _: None) -> bool:
        """From both ends by turns: whoever writes now is answered now, and the oldest still moves."""
        if not self._waiting:
            return False
        await self._gate.has_a_free_slot()
        self._newest_next = not self._newest_next
        self._lanes.wake(self._waiting.popitem(last=self._newest_next)[0])
        await asyncio.sleep(PAUSE_SECONDS)
        return True
