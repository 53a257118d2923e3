"""Takes a conversation for one turn, in one commit."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from agent.contract import Usage
from agent.transcript import user_entry, zone_of
from hub.turns.intake import ready
from storage import asks, choices, conversations, goals, inbox, people, turns
from storage.conversations import Conversation
from storage.inbox import Message

StartJob = Callable[[Connection], turns.Turn]


class Claim(NamedTuple):
    turn: turns.Turn
    epoch: int
    opener: Message
    unread: list[Message]
    person: people.Person
    choices: dict[str, str]
    goal: str
    spent: list[Usage]  # before a restart; empty unless the turn is resumed
    zone: str


def claim(db: Connection, here: Conversation, zone: str, *, count: bool, job: StartJob | None = None) -> Claim | None:
    """Resume the conversation's turn, or start the next. `count` says that a resumed turn had crashed.

    With `job` that is a job's turn, which starts only if no person has written meanwhile.
    """
    conversation_id, spent, fresh = here.id, [], False
    epoch = conversations.next_epoch(db, conversation_id)
    if turn := turns.running(db, conversation_id):
        turns.set_attempts(db, turn.id, turn.attempts + count)
        turn, opener = turn._replace(attempts=turn.attempts + count), inbox.get(db, turn.inbox_id)
        unread = inbox.in_state(db, conversation_id, "taken")
        so_far = turns.report(db, turn.id)
        spent = [Usage(cost=cost, currency=currency) for currency, cost in (so_far.costs or {}).items()]
        spent.append(Usage("", so_far.input_tokens, so_far.output_tokens))
    elif not (head := inbox.head(db, conversation_id)) or head[0].kind != ("job" if job else "message"):
        return None
    elif job:
        turn, opener, unread = job(db), head[0], []
    else:
        thread = conversations.current_thread(db, conversation_id) or conversations.new_thread(db, conversation_id)
        asks.answered_in_words(db, conversation_id, head[0].person_id or 0, head[-1].received_at)
        conversations.name_thread(db, thread, head[0].body.get("text", ""))
        turn = turns.start(db, conversation_id, thread, head[0].person_id, head[-1].id)
        unread, opener, fresh = inbox.with_overheard(db, head) if here.group else head, head[-1], True
    person, goal = people.get(db, turn.person_id), goals.active(db, turn.thread_id)
    chosen = choices.in_force(db, here, person.id)
    zone = zone_of(chosen, zone)
    if fresh and all(said := [ready(row) for row in unread]):  # the usual case, which saves a commit
        turns.append(db, turn, [user_entry(each, zone) for each in said if each])
        inbox.take(db, unread, turn.id, "done")
        unread = []
    elif fresh:
        inbox.take(db, unread, turn.id)
    return Claim(turn, epoch, opener, unread, person, chosen, goal.text if goal else "", spent, zone)
