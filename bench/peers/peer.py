"""What the peers have in common: the tool, and how their costs are counted."""

import time

import psycopg

from bench import processes
from bench.measures import Subject
from bench.workload import INVOICE


class Peer(Subject):
    def __init__(self, provider: str, mode: str, dsn: str, postgres: int, approval: bool) -> None:
        self.provider, self.base_url = provider, f"{provider}/{mode}"
        self.dsn, self.approval = dsn, approval
        self._postgres = postgres
        self._connection = psycopg.connect(dsn, autocommit=True)
        self._counting_seconds = 0.0

    async def tool(self) -> str:
        self.tool_started = time.monotonic()
        return INVOICE

    async def settle(self) -> None:
        """A peer has stored all by the time that its run returns."""

    def cpu_seconds(self) -> dict[str, float]:
        # Counting happens in the peer's own process, and must not be charged to it.
        now = time.process_time()
        used = {
            "peer": now - self._counting_seconds,
            "postgres": processes.cpu_seconds(self._postgres),
        }
        self._counting_seconds += time.process_time() - now
        return used

    async def written_bytes(self) -> dict[str, int]:
        query = "select pg_current_wal_insert_lsn() - '0/0'"
        return {"wal": int(self._connection.execute(query).fetchall()[0][0])}
