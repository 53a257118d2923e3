"""Assistants are Hubbub's agents."""

from fastapi import APIRouter, Response

from hub.api.auth import Me, TheHub
from hub.api.langgraph.state import Json, moment
from hub.api.langgraph.types import AssistantSearch
from hub.api.openai.wire import as_json
from hub.services import chat
from hub.services.core import Actor, Hub, Problem

router = APIRouter(tags=["LangGraph"])
LEAD = "lead_agent"


def agent_of(hub: Hub, actor: Actor, assistant_id: str) -> str:
    if assistant_id == LEAD:
        return hub.config.settings.agent.default
    if assistant_id not in chat.options(hub, actor, "agent"):
        raise Problem(404, "There is no assistant {name}.", name=assistant_id[:80])
    return assistant_id


def _assistant(name: str) -> Json:
    names = {"assistant_id": name, "graph_id": LEAD, "name": name, "description": None, "version": 1}
    return names | {"config": {}, "context": {}, "metadata": {}, "created_at": moment(0), "updated_at": moment(0)}


@router.post("/assistants/search")
async def search_assistants(hub: TheHub, actor: Me, wanted: AssistantSearch) -> Response:
    others = [name for name in chat.options(hub, actor, "agent") if name != hub.config.settings.agent.default]
    possible = wanted.graph_id in ("", LEAD) and not wanted.metadata
    names = [name for name in dict.fromkeys([LEAD, *others]) if possible and wanted.name.lower() in name.lower()]
    end = wanted.offset + wanted.limit
    more = {"X-Pagination-Next": str(end)} if end < len(names) else None
    return as_json([*map(_assistant, names[wanted.offset : end])], headers=more)


@router.get("/assistants/{assistant_id}")
async def get_assistant(hub: TheHub, actor: Me, assistant_id: str) -> Response:
    agent_of(hub, actor, assistant_id)
    return as_json(_assistant(assistant_id))
