"""Names for whom a choice or a sum belongs to."""

from storage.tables import metadata

INSTALLATION = "installation"
COLUMNS = [table.c.scope for table in metadata.tables.values() if "scope" in table.c]  # they follow a chat that moves


def workspace(workspace_id: int) -> str:
    return f"workspace:{workspace_id}"


def person(person_id: int) -> str:
    return f"person:{person_id}"


def chat(account_id: int, chat: str) -> str:
    return f"chat:{account_id}:{chat}"


def conversation(conversation_id: int) -> str:
    return f"conversation:{conversation_id}"
