"""An image or a PDF, to send with a message or to return from a tool."""

import os
from pathlib import Path

from turnlog.core import files


class Attachment:
    """A PNG, JPEG, GIF, WebP or PDF. A tool returns it alone, or anywhere within its result."""

    def __init__(self, data: bytes, name: str | None = None) -> None:
        self.data = bytes(data)
        self.file = files.describe(self.data, name)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Attachment":
        return cls(Path(path).read_bytes(), Path(path).name)

    def __repr__(self) -> str:
        return f"<Attachment {self.file.name or self.file.media_type}, {self.file.size} bytes>"
