"""One run of the benchmark. A measurement that two parts need is taken once."""

import asyncio
import json
import sys
from pathlib import Path

from bench.deployment import deploy
from bench.measures import MEASURES, Figures
from bench.rig import Rig, environment
from bench.workload import Wrong, expect

PEERS_PYTHON = Path(__file__).parent / "peers/.venv/bin/python"
PEERS = {
    "langgraph": "LangGraph",
    "dbos": "Pydantic AI on DBOS",
    "dbos:stream": "DBOS, tokens stored",
}
_PEER_PATIENCE = 300


class Session:
    """`quick` shortens everything, to check the harness. Its figures mean little.

    `scale` multiplies the sizes of the wide cases.
    """

    def __init__(self, rig: Rig, quick: bool, scale: int = 1) -> None:
        self.rig, self.quick, self.scale = rig, quick, scale
        self.seconds = 1 if quick else 5
        # What the current part has used, to be saved beside its rows.
        self.used: dict[str, Figures] = {}
        self._taken: dict[str, Figures] = {}

    def count(self, measure: str) -> int:
        usual = MEASURES[measure][2]
        return max(usual // 10, 3) if self.quick and measure != "paced" else usual

    async def take(self, subject: str, measure: str, count: int | None = None) -> Figures:
        """`subject` is a peer, `turnlog`, or `turnlog:FORMAT`."""
        key, count = f"{subject} {measure}", count or self.count(measure)
        if key not in self._taken:
            print(f"  {key}", file=sys.stderr, flush=True)
            take = self._peer if subject in PEERS else self._turnlog
            self._taken[key] = await take(subject, measure, count)
        return self.keep(key, self._taken[key])

    def keep(self, key: str, figures: Figures) -> Figures:
        self.used[key] = figures
        return figures

    async def _turnlog(self, subject: str, measure: str, count: int) -> Figures:
        format = subject.partition(":")[2] or "anthropic"
        async with deploy(self.rig) as turnlog:
            return await turnlog.measure(measure, count, self.seconds, format)

    async def _peer(self, name: str, measure: str, count: int) -> Figures:
        expect(PEERS_PYTHON.exists(), "the peers are not installed: run make bench")
        async with self.rig.database() as dsn:
            variables = environment(
                BENCH_PROVIDER=self.rig.provider,
                BENCH_DSN=dsn,
                BENCH_POSTGRES_PID=str(self.rig.servers.postgres.pid),
            )
            arguments = ["-m", "bench.peers", name, measure, str(count), str(self.seconds)]
            peer = await asyncio.create_subprocess_exec(
                PEERS_PYTHON, *arguments, env=variables, stdout=asyncio.subprocess.PIPE
            )
            try:
                output, _ = await asyncio.wait_for(peer.communicate(), _PEER_PATIENCE)
            finally:
                if peer.returncode is None:
                    peer.kill()
        if peer.returncode:
            raise Wrong(f"{name} failed at {measure}")
        return json.loads(output.splitlines()[-1])
