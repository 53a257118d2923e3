"""The long connection's protobuf frames, from lark-oapi."""

import sys
from base64 import b64encode
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

import orjson
from cachetools import TTLCache

CONTROL = 0


def _frame_class() -> Any:
    """Skips the SDK's two outer __init__ files, which load 11,000 modules: 2 s and 130 MB."""
    skipped = [name for name in ("lark_oapi", "lark_oapi.ws") if name not in sys.modules]
    try:
        for name in skipped:
            if not (spec := find_spec(name)):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            sys.modules[name] = module_from_spec(spec)
        return import_module("lark_oapi.ws.pb.pbbp2_pb2").Frame
    finally:
        for name in skipped:  # so that a plug-in can still import the whole SDK
            sys.modules.pop(name, None)


Frame = _frame_class()
DecodeError: type[Exception] = import_module("lark_oapi.ws.pb.google.protobuf.message").DecodeError


def ping(service: int) -> bytes:
    frame = Frame(SeqID=0, LogID=0, service=service, method=CONTROL, headers=[{"key": "type", "value": "ping"}])
    return bytes(frame.SerializeToString())


def acknowledgement(frame: Any, answer: dict[str, Any], seconds_spent: float) -> bytes:
    frame.headers.add(key="biz_rt", value=str(round(seconds_spent * 1000)))
    data = {"data": b64encode(orjson.dumps(answer)).decode()} if answer else {}
    frame.payload = orjson.dumps({"code": 200, **data})
    return bytes(frame.SerializePartialToString())


class Joiner:
    """A large event comes in several frames."""

    def __init__(self) -> None:
        self._parts: TTLCache[str, dict[int, bytes]] = TTLCache(100, 60)

    def payload(self, frame: Any) -> bytes | None:
        """The whole event, once its last part is here."""
        headers = {header.key: header.value for header in frame.headers}
        parts = self._parts.setdefault(event := headers["message_id"], {})
        parts[int(headers.get("seq", 0))] = frame.payload
        if len(parts) < int(headers.get("sum", 1)):
            return None
        del self._parts[event]
        return b"".join(parts[index] for index in sorted(parts))
