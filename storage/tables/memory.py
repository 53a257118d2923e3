"""The tables for memory."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
)

from storage.tables.columns import Id, Prose, column, link, metadata, table

shelves = table(
    "memory_shelves",
    column("scope", Prose),  # whose it is: see storage.scopes
    column("agent", Text),  # empty, unless an agent keeps its own
    column("kind", Text),  # facts or past
    column("last_number", Integer, 0),  # numbers are never reused
    column("size", Integer, 0),
    column("cleared_through", Id, 0),  # the last turn before it was cleared
    column("revision", Id, 0),  # raised by each change, so that a process can tell that another made one
    UniqueConstraint("scope", "agent", "kind"),
)

facts = table(
    "memory_facts",
    link("shelf_id", "memory_shelves"),
    column("number", Integer),
    column("state", Text),  # current, replaced or forgotten
    column("text", Prose),  # empty once forgotten
    column("digest", Text),
    column("core", Boolean),  # belongs in the profile
    column("source", Text),  # command, tool, learnt or import
    link("person_id", "people", optional=True),
    link("turn_id", "turns", optional=True),
    column("created_at", Double),
    Column("replaced_by", Id),
    Column("forgotten_through", Id),  # the last turn before it was forgotten
    Column("traces", JSON),  # then, the hashed words of each of its sentences
    UniqueConstraint("shelf_id", "number"),
    Index("memory_profiles", "shelf_id", "state", "core", "id"),
    Index(None, "digest"),
)

vectors = table(
    "memory_vectors",
    link("fact_id", "memory_facts"),
    column("model", Text),
    column("vector", LargeBinary),
    UniqueConstraint("fact_id"),
)

postings = Table(
    "memory_postings",
    metadata,
    column("shelf_id", Id),
    column("term", Integer),
    column("block", Integer),
    column("members", Text),  # see storage.memory_index
    PrimaryKeyConstraint("shelf_id", "term", "block"),
    sqlite_with_rowid=False,
)

passages = Table(
    "memory_passages",  # a turn's rows in the transcript
    metadata,
    column("shelf_id", Id),
    column("number", Integer),
    column("thread_id", Id),
    column("first_row", Id),
    column("last_row", Id),
    PrimaryKeyConstraint("shelf_id", "number"),
    sqlite_with_rowid=False,
)

cursors = table(
    "memory_cursors",
    link("thread_id", "threads"),
    column("job", Text),  # index or learn
    column("last_row", Id),
    column("failures", Integer),  # with the rows after it
    UniqueConstraint("thread_id", "job"),
)

switches = table(
    "memory_switches",
    link("person_id", "people"),  # an identity's own
    column("off", Boolean),
    column("changed_at", Double),
    UniqueConstraint("person_id"),
)

arrivals = table(
    "memory_arrivals",  # imported facts, which wait until their person writes
    column("channel", Text),  # its key in config.yaml
    column("user_id", Prose),
    column("agent", Text),
    column("digest", Text),
    Column("text", Prose),  # null once it is a fact; the row stays, so that importing again cannot undo a forgetting
    column("core", Boolean),
    Column("created_at", Double),
    UniqueConstraint("user_id", "channel", "agent", "digest"),
)

copies = Table(
    "memory_copies",  # facts in an outside service. No foreign keys, as a copy must be removed after its fact
    metadata,
    column("service", Text),
    column("shelf_id", Id),
    column("fact_id", Id),
    column("remote", Text),  # the service's name for it; empty while it is not known to have arrived
    column("held_until", Double),  # by whoever is sending or removing it
    PrimaryKeyConstraint("service", "shelf_id", "fact_id"),
)
