"""Work for DBOS, queued through its SQL function."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

QUEUE = WORKFLOW = "drain"
VERSION = "1"  # pinned, or an upgrade would strand what is queued
BATCH = 500
# One that has yet to start will see the new rows too. It is not synced: after an outage the inbox is read again.
_ENQUEUE = text(f"""
    SELECT set_config('synchronous_commit', 'off', true), dbos.enqueue_workflow(
        '{WORKFLOW}', '{QUEUE}', ARRAY[to_json(id)], app_version => '{VERSION}', queue_partition_key => id::text)
    FROM unnest(CAST(:conversations AS bigint[])) AS id
    WHERE NOT EXISTS (
        SELECT FROM dbos.workflow_status
        WHERE queue_name = '{QUEUE}' AND status = 'ENQUEUED' AND queue_partition_key = id::text OFFSET 0)
""")
_FINISHED = text(
    f"SELECT workflow_uuid FROM dbos.workflow_status WHERE status NOT IN ('ENQUEUED', 'PENDING') LIMIT {BATCH}"
)
_STARTED = text(f"""
    SELECT workflow_uuid, queue_partition_key::bigint FROM dbos.workflow_status
    WHERE queue_name = '{QUEUE}' AND status = 'PENDING' AND executor_id = :process
""")


def enqueue(db: Connection, conversations: Sequence[int]) -> None:
    db.execute(_ENQUEUE, {"conversations": conversations})


def some_finished(db: Connection) -> list[str]:
    return list(db.scalars(_FINISHED))


def started_by(db: Connection, process: str) -> dict[str, int]:
    """The conversation of each workflow."""
    return {row[0]: row[1] for row in db.execute(_STARTED, {"process": process})}
