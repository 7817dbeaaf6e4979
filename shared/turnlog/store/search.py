"""Finding a text in given conversations.

There is no text index: it would cost the projector CPU and WAL on every run, for the sake of a
rare question. The rows are read by their primary keys instead, a batch of conversations at a time.
"""

from collections.abc import Sequence

from turnlog import wire
from turnlog.errors import Invalid
from turnlog.store.database import Database

LONGEST_TEXT = 200

_EXCERPTS = """
    select c.tenant, c.id,
        substr(found.text, greatest(strpos(lower(found.text), lower($3)) - 40, 1), 240)
    from unnest($1::text[], $2::text[]) as c (tenant, id), lateral (
        select text from (
            select text from turnlog.blocks
            where conversation = c.id and tenant = c.tenant and kind = 'text'
            union all select c.id
        ) as texts
        where strpos(lower(text), lower($3)) > 0 limit 1
    ) as found"""


async def excerpts(
    database: Database, among: Sequence[wire.ConversationEntry], text: str
) -> dict[tuple[str, str], str]:
    """By tenant and id, those with `text` in a message, an answer or their id, in any case."""
    if "\0" in text or len(text) > LONGEST_TEXT:
        raise Invalid(f"A search has at most {LONGEST_TEXT} characters, and no NUL.")
    tenants, ids = [each.tenant for each in among], [each.id for each in among]
    return {(row[0], row[1]): row[2] for row in await database.fetch(_EXCERPTS, tenants, ids, text)}
