"""Which rows the statistics and the audit trail are made from."""

from datetime import UTC, datetime

from msgspec import Struct

from turnlog.errors import Invalid
from turnlog.store.queries import NO_FORK, Where


def with_conversation(table: str) -> str:
    """The table as `x`, and each row's conversation as `c`."""
    return (
        f"turnlog.{table} x"
        " join turnlog.conversations c on (c.id, c.tenant) = (x.conversation, x.tenant)"
    )


class Period(Struct, kw_only=True):
    """From `since` up to, but not including, `until`. A time with no zone is in UTC."""

    tenant: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        self.since, self.until = zoned(self.since), zoned(self.until)
        if self.since and self.until and self.since >= self.until:
            raise Invalid("`since` must be earlier than `until`.")

    def where(self, time: str, shown: str = f"c.{NO_FORK}") -> Where:
        """For `with_conversation`. Every query of the statistics and the audit starts here."""
        where = Where().add(shown).add("c.tenant = ?", self.tenant)
        return where.add(f"{time} >= ?", self.since).add(f"{time} < ?", self.until)


def zoned(time: datetime | None) -> datetime | None:
    try:
        return time and time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise Invalid(f"The time {time} is out of range.") from None
