"""Following a conversation as updates.

A viewer has a cursor and no queue. Each update is made from the state when the viewer is ready
for it, so a slow one holds up nobody and costs no memory.
"""

import asyncio
from collections.abc import Callable

from turnlog.core import show
from turnlog.core.access import Audience
from turnlog.core.conversation import Conversation
from turnlog.core.view import Update
from turnlog.live.replica import Replica


class Watch:
    """Use as a context manager, on a replica that is held and has synced."""

    def __init__(self, replica: Replica, audience: Audience, cursor: int) -> None:
        self.replica, self.audience, self.cursor = replica, audience, cursor
        self._seen: Conversation | None = None
        self._waiter: asyncio.Future[None] | None = None
        # If set, a change calls it and wakes nobody, so a viewer can take updates while it waits.
        self.on_change: Callable[[], None] | None = None

    def __enter__(self) -> "Watch":
        self.replica.listeners[self._changed] = None
        return self

    def __exit__(self, *_: object) -> None:
        del self.replica.listeners[self._changed]
        # It would make a cycle, which keeps the conversation until a rare collection.
        self.on_change = None

    def _changed(self) -> None:
        (self.on_change or self.wake)()

    @property
    def is_waiting(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    @property
    def behind(self) -> bool:
        c = self.replica.conversation
        return c is not self._seen or c.head.seq != self.cursor

    async def wait(self) -> None:
        """Until there is an update, or someone calls `wake`."""
        if not self.behind:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter

    def take(self) -> Update:
        """All that changed since the last one."""
        c, id = self.replica.conversation, self.replica.log.address.conversation
        if c is self._seen:
            update = show.next_update(c, id, self.audience, self.cursor)
        else:
            # After a reload, what we sent before may not be what the log holds.
            cursor = self.cursor if self._seen is None else c.head.seq + 1
            update = show.first_update(c, id, self.audience, cursor)
        self._seen, self.cursor = c, update.seq
        return update

    def take_as(self, render: Callable[[Update], bytes]) -> bytes:
        """`render(take())`, made once for all the viewers that are at this cursor."""
        c, key = self.replica.conversation, (render, self.audience, self.cursor)
        if c is not self._seen:
            return render(self.take())
        if key not in self.replica.rendered:
            self.replica.rendered[key] = render(self.take())
        self.cursor = c.head.seq
        return self.replica.rendered[key]
