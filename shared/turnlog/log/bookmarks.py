"""How far a reader has come in a partition. It is kept in NATS, so no rebuild moves it."""

from base64 import b64decode

from turnlog.log import codec, streams
from turnlog.log.broker import NO_MESSAGE, NO_STREAM, SECOND, WRONG_SEQUENCE, checked, following
from turnlog.log.log import Log

STREAM = "TURNLOG_BOOKMARKS"


class Bookmark:
    """`seq` is the last record that the reader is done with, as of the last `read` or `move`."""

    def __init__(self, log: Log, reader: str, partition: int) -> None:
        self._log, self._partition = log, partition
        self._subject = f"turnlog.bookmarks.{reader}.{partition}"
        self.seq = self._revision = 0

    async def read(self) -> int:
        api = self._log.broker.api
        answer = await api(f"STREAM.MSG.GET.{STREAM}", last_by_subj=self._subject)
        code = answer.get("error", {}).get("err_code")
        if code == NO_STREAM:
            config = {"subjects": ["turnlog.bookmarks.>"], "max_msgs_per_subject": 1}
            await streams.ensure_stream(self._log.broker, STREAM, config)
        if code in (NO_STREAM, NO_MESSAGE):
            self.seq = self._revision = 0
        else:
            stored = checked(answer)["message"]
            number, _, stamp = b64decode(stored["data"]).partition(b" ")
            self.seq = await self._place(int(number), stamp, stored["time"])
            self._revision = stored["seq"]
        return self.seq

    async def _place(self, seq: int, stamp: bytes, moved_at: str) -> int:
        found = await self._log.get(self._partition, seq=seq) if seq else None
        if not seq or (found and codec.first_line(found.data) == stamp):
            return seq
        # The log has lost its tail. What it kept is older than the move, and the rest is not.
        stream = streams.name(self._partition)
        config = {
            "deliver_policy": "by_start_time",
            "opt_start_time": moved_at,
            "ack_policy": "none",
            "inactive_threshold": SECOND,
        }
        api = self._log.broker.api
        since = await api(f"CONSUMER.CREATE.{stream}", stream_name=stream, config=config)
        return min(seq, int(checked(since)["delivered"]["stream_seq"]))

    async def begin(self, seq: int, stamp: bytes) -> None:
        """Start there, unless the reader has ever had a bookmark."""
        await self.read()
        if not self._revision:
            await self._write(seq, stamp)

    async def move(self, seq: int, stamp: bytes) -> None:
        """Only forward, so that a process that has lost the partition sets no other back."""
        while seq > self.seq:
            await self._write(seq, stamp)

    async def _write(self, seq: int, stamp: bytes) -> None:
        expected = following(self._revision)
        answer = await self._log.broker.request(self._subject, b"%d %b" % (seq, stamp), expected)
        if answer.get("error", {}).get("err_code") not in WRONG_SEQUENCE:
            self.seq, self._revision = seq, checked(answer)["seq"]
            return
        refused = self._revision
        await self.read()
        if self._revision == refused:
            checked(answer)
