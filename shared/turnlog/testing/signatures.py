"""Signatures for thinking, which any scripted provider can verify without having kept anything.

A signature is `response.index.digest`. It binds the text to its model and its place. It catches
mistakes and is no secret.
"""

import hashlib
from collections.abc import Iterable

from turnlog.errors import Refusal


def sign(model: str, response: str, index: int | str, text: str) -> str:
    # In UTF-16, a surrogate pair that was split over two fragments equals the joined character.
    signed = f"{model}\n{response}\n{index}\n{text}".encode("utf-16-le", "surrogatepass")
    return f"{response}.{index}.{hashlib.sha256(signed).hexdigest()}"


def verify(model: str, thoughts: Iterable[tuple[str, str, str]]) -> None:
    """Check a history's thinking, given in order as (where, text, signature)."""
    last = ("", 0)
    for where, text, signature in thoughts:
        response, index, *_ = [*signature.split("."), ""]
        if signature != sign(model, response, index, text):
            raise Refusal(
                f"{where}: invalid signature: the thinking was altered or made by another model"
            )
        if response == last[0] and int(index) < last[1]:
            raise Refusal(f"{where}: thinking blocks must stay in their original order")
        last = (response, int(index))
