"""The tables for the LangGraph and OpenAI APIs. Their rows go when their chat is deleted."""

from sqlalchemy import JSON, Column, ForeignKey, Text, UniqueConstraint

from storage.tables.columns import Id, column, table


def _chat() -> Column[int]:
    return Column("conversation_id", Id, ForeignKey("direct_chats.conversation_id", ondelete="CASCADE"), nullable=False)


langgraph_runs = table(
    "langgraph_runs",
    _chat(),
    column("uuid", Text),  # the id of its message in the inbox
    column("details", JSON),  # what the caller asked for, to be shown again
    UniqueConstraint("conversation_id", "uuid"),
)

throw_aways = table("throw_aways", _chat(), UniqueConstraint("conversation_id"))
