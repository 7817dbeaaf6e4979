"""The right value for what fuzzing has found."""

import pytest

from turnlog.core import frames


@pytest.mark.parametrize("ends", [b"\n\n", b"\r\r", b"\r\n\r\n", b"\r\r\n", b"\n\r\n", b"\r\n\n"])
def test_a_blank_line_ends_a_frame_wherever_the_stream_is_cut(ends):
    data = b"data: a" + ends + b"data: b" + ends
    for cut in range(len(data)):
        splitter = frames.Splitter()
        found = [f for part in (data[:cut], data[cut:]) for f in frames.split(splitter.feed(part))]
        assert [frame.strip() for frame in found] == [b"data: a", b"data: b"]
    assert frames.split(data) == [b"data: a" + ends, b"data: b" + ends]
