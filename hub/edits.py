"""What an edit does to the message that it corrects."""

from sqlalchemy import Connection

from channels.messages import Inbound
from storage import conversations, inbox


def absorb(db: Connection, account_id: int, edit: Inbound, *, is_command: bool) -> bool:
    """True if the edit needs no answer of its own: nothing changed, or the original will be read as corrected."""
    if not (found := inbox.find(db, account_id, edit.chat, edit.edit_of)):
        return False
    conversations.epoch(db, found.conversation_id)  # takes the lock under which a turn reads its messages
    original = inbox.get(db, found.id)
    if original.kind not in ("message", "command", "stop", "overheard") or not original.body:
        return False
    calls_us_now = original.kind == "overheard" and edit.addressed and not original.body.get("addressed", True)
    if original.body.get("typed", original.body.get("text", "")) == edit.text and not calls_us_now:
        return True
    if original.kind == "stop":
        return False
    unread = original.state in ("waiting", "overheard")
    if unread and (calls_us_now or is_command or original.kind == "command" or "extra" in original.body):
        inbox.mark(db, [original], "ignored")  # it was, or has become, something else: the edit takes its place
        unread = False
    body = {key: value for key, value in original.body.items() if key != "typed"}
    inbox.rewrite(db, original.id, body | {"text": edit.text, "addressed": edit.addressed})
    return unread
