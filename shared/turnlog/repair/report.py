"""What `verify` and `rebuild` have to say, while they run and at the end."""

from collections.abc import Callable

from msgspec import Struct

from turnlog.store.comparison import Difference

# Is told the step in hand, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]

MAX_LISTED = 1000


class SetAside(Struct):
    tenant: str
    conversation: str
    why: str


class Forgotten(Struct):
    """A call that a restored log had lost, and now holds as `outcome_unknown`."""

    tenant: str
    conversation: str
    call: str


class Report(Struct):
    # How many conversations were compared with the log, and how many of their rows differed.
    conversations: int = 0
    different_rows: int = 0
    # The first `MAX_LISTED` of those.
    differences: list[Difference] = []
    set_aside: list[SetAside] = []
    # The partitions whose log was behind Postgres.
    log_behind: list[int] = []
    forgotten: list[Forgotten] = []
    # Records past the checkpoints: those that `verify` waited for in vain, or `rebuild` saw to.
    unprojected: int = 0
    projected: int = 0

    def add(self, differences: list[Difference]) -> None:
        self.different_rows += len(differences)
        self.differences += differences[: MAX_LISTED - len(self.differences)]

    @property
    def clean(self) -> bool:
        return not (self.different_rows or self.set_aside or self.log_behind or self.unprojected)
