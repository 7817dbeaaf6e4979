import json

import pytest

from tests.providers.driver import FORMATS, Talk, sse
from tests.providers.streams import sample
from turnlog.errors import TurnlogError
from turnlog.providers.capture import read_capture

HEAD = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\ncontent-type: text/event-stream\r\n\r\n"
SAVED = {
    "curl -N": lambda data: data,
    "curl -i": lambda data: HEAD + data,
    "windows": lambda data: b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\r\n"),
    "json lines": lambda data: data.replace(b"data: ", b"").replace(b"\n\n", b"\n"),
    "no blank lines": lambda data: data.replace(b"\n\n", b"\n").replace(b"data", b"event: e\ndata"),
    "more blank lines": lambda data: data.replace(b"data", b"\nevent: e\n\ndata"),
    "multi-line data": lambda data: data.replace(b', "', b',\ndata: "'),
    "with the prompt": lambda data: b"$ curl -N localhost\n" + data + b"$ ",
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_capture_as_people_save_it_folds_like_the_stream(format, save):
    data = sse(*sample(format))
    detected, stream = read_capture(save(data))
    assert detected == format
    assert Talk().turn(format, stream).kept == Talk().turn(format, data).kept


def test_damaged_line_is_not_skipped():
    lines = [json.dumps(event) for event in sample("anthropic")]
    lines[7] = lines[7][5:]
    format, stream = read_capture("\n".join(lines).encode())
    assert Talk().turn(format, stream).ending.status == "failed"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        (b"Dear diary", "no event"),
        (b'{"type": "message",\n "content": []}', "whole response"),
        (b'HTTP/2 401\r\n\r\n{\n"error": {"message": "Bad key"}\n}', "Bad key"),
    ],
)
def test_what_is_not_a_stream_is_refused_with_the_cause(data, cause):
    with pytest.raises(TurnlogError, match=cause):
        read_capture(data)
