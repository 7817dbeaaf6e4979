"""Who is looking at which conversation. It picks what a page offers, and guards nothing."""

from dataclasses import dataclass, replace
from urllib.parse import urlencode

from turnlog.core import access, view
from turnlog.core.conversation import Conversation
from turnlog.core.events import File, Forked, User


@dataclass(frozen=True)
class Scene:
    id: str
    # None on a page that has no server behind it.
    user: User | None = None
    tenant: str | None = None
    # The viewer is the conversation's own user.
    mine: bool = False
    # It shows the present, so it can be acted on.
    live: bool = False
    timings: bool = False
    # The calls that wait for the viewer's decision.
    owned: frozenset[str] = frozenset()
    fork: Forked | None = None
    imported: bool = False
    # Another program runs it, and it is only recorded here.
    proxied: bool = False

    def within(self, c: Conversation) -> "Scene":
        """With what the conversation now says of the viewer and of itself."""
        if (user := self.user) is None:
            return self
        return replace(
            self,
            mine=access.is_user(c, user),
            owned=frozenset(call.id for call in c.open_calls if access.owns(c, call, user)),
            proxied=c.head.proxied,
            fork=c.head.fork,
            imported=c.head.imported_runs > 0,
        )

    def of(self, id: str) -> "Scene":
        """The same viewer's, of another conversation in the tenant."""
        return Scene(id, self.user, self.tenant)

    @property
    def operator(self) -> bool:
        return self.user is not None and access.is_operator(self.user)

    def url(self, path: str = "", **query: object) -> str:
        if self.user and self.user.tenant == access.ALL_TENANTS:
            query["tenant"] = self.tenant
        return f"/c/{self.id}{path}" + (f"?{urlencode(query)}" if query else "")

    def file_url(self, file: File, *, private: bool = False) -> str | None:
        """None where the viewer could not load it, so that the page only names it."""
        readable = self.operator or (self.mine and not private)
        return self.url(f"/files/{file.id}") if readable else None

    def decides(self, call: view.Call) -> bool:
        return self.live and call.state == "awaiting_approval" and call.id in self.owned
