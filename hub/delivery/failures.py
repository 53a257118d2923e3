"""What follows a failed attempt: another one, or a dead letter with its reason."""

import time

import structlog
from sqlalchemy import Connection

from channels.errors import ChannelError, Rejected, RetryLater, UnknownOutcome, Unreachable
from hub import logs, records
from hub.delivery.attempt import Attempt
from hub.links import NETWORK_FAILURES
from hub.records import Recipient
from hub.tasks import back_off, insist
from storage import conversations, outbox
from storage.database import Database
from storage.outbox import Letter

log = structlog.get_logger()
RETRY_FOR_SECONDS = 24 * 3600


async def record(db: Database, attempt: Attempt, error: Exception) -> float:
    """Returns how long the chat must pause."""
    letter, reason = attempt.letter, logs.reason(error)
    expected = isinstance(error, (ChannelError, *NETWORK_FAILURES))
    if isinstance(error, Rejected) or not expected:
        log.error("could not deliver", reason=reason, exc_info=None if expected else error)
        await insist(db, _bury, letter, reason, tell=not isinstance(error, Unreachable))
        return 0
    if time.time() - (letter.failing_since or time.time()) > RETRY_FOR_SECONDS:
        log.error("gave up delivering", reason=reason)
        await insist(db, _expire, letter, reason)
    else:
        log.warning("delivery will be tried again", reason=reason)
        unknown = attempt.in_doubt or isinstance(error, (UnknownOutcome, *NETWORK_FAILURES))
        await insist(db, outbox.failed, letter, reason, None if unknown else "pending")
    return (error.seconds if isinstance(error, RetryLater) else 0) or back_off(letter.failures + 1)


def _expire(db: Connection, letter: Letter, reason: str) -> None:
    """What waited behind it has been failing too, or each row would block the chat for a day of its own."""
    outbox.failed(db, letter, reason, "dead")
    outbox.mark_backlog(db, letter, failing=True)


def _bury(db: Connection, letter: Letter, reason: str, *, tell: bool) -> None:
    body = records.outgoing(letter.body)
    if outbox.failed(db, letter, reason, "dead") and tell and body.ending != "notice":
        conversation = conversations.get(db, letter.conversation_id)
        to = Recipient(conversation, body.language, letter.inbox_id, body.user, body.reply_to, body.route)
        if body.file:
            text = to.voice.say("I could not send the file {name}: {reason}", name=body.text, reason=reason)
        else:
            text = to.voice.say("My answer could not be delivered in full. Reference: {trace}", trace=letter.trace)
        to.queue(db, text, "notice")
