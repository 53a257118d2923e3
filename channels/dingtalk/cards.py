"""AI cards, the only DingTalk messages that can change."""

from uuid import uuid4

from channels.dingtalk.api import Api, Json
from channels.errors import Rejected
from channels.messages import Address

MAX_CARD = 3000  # characters: the most that DingTalk advises
TYPING, DONE = "2", "3"


class Cards:
    def __init__(self, api: Api, template: str, variable: str) -> None:
        self._api, self._template, self._variable = api, template, variable

    async def open(self, track: str, to: Address, staff_id: str, text: str) -> None:
        space: Json = {
            "openSpaceId": f"dtv1.card//IM_ROBOT.{staff_id}",
            "imRobotOpenDeliverModel": {"spaceType": "IM_ROBOT"},
        }
        if to.group:
            space = {
                "openSpaceId": f"dtv1.card//IM_GROUP.{to.chat}",
                "imGroupOpenDeliverModel": {"robotCode": self._api.client_id},
            }
        answer = await self._api.call("POST", "/card/instances/createAndDeliver", self._new(track, text) | space)
        for result in answer["result"]["deliverResults"]:
            if not result["success"]:
                raise Rejected(f"DingTalk did not deliver the card: {result.get('errorMsg')}")

    async def stream(self, track: str, text: str, *, last: bool = False) -> None:
        update = {"outTrackId": track, "guid": uuid4().hex, "key": self._variable, "content": text}
        await self._api.call("PUT", "/card/streaming", update | {"isFull": True, "isFinalize": last, "isError": False})

    async def finish(self, track: str, text: str) -> None:
        await self.stream(track, text, last=True)
        await self._api.call("PUT", "/card/instances", self._state(track, text, DONE))

    async def check(self) -> None:
        """Makes a card that is never delivered, to try the template and the permission."""
        await self._api.call("POST", "/card/instances", self._new(uuid4().hex, "Hubbub"))

    def _new(self, track: str, text: str) -> Json:
        spaces = {f"im{kind}OpenSpaceModel": {"supportForward": True} for kind in ("Group", "Robot")}
        return self._state(track, text, TYPING) | spaces | {"cardTemplateId": self._template, "callbackType": "STREAM"}

    def _state(self, track: str, text: str, status: str) -> Json:
        return {"outTrackId": track, "cardData": {"cardParamMap": {self._variable: text, "flowStatus": status}}}
