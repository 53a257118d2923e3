"""Reading the audit log."""

from hub.api.types.paging import PAGE_SIZE, Page, paged
from hub.api.types.tokens import AuditEntry
from hub.services.core import Actor, Hub, require_admin
from storage import audit


async def listed(hub: Hub, actor: Actor, cursor: int | None = None, limit: int = PAGE_SIZE) -> Page[AuditEntry]:
    require_admin(actor)
    found = await hub.db.read(audit.listed, actor.scope, cursor, limit + 1)
    return paged([AuditEntry.model_validate(each._asdict()) for each in found], limit, lambda entry: entry.id)
