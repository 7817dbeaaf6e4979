from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.log.direct import DirectClient

HEADERS = b"NATS/1.0\r\nA: b\r\n\r\n"
bodies = st.lists(st.sampled_from([b"\r\n", b"MSG a 1 0", b"PONG", b"\0x"])).map(b"".join)
messages = st.tuples(
    st.just(b"a.b"), st.sampled_from([b"", b"r.1"]), bodies, st.sampled_from([None, HEADERS])
)


def encoded(subject, reply, body, headers):
    start = b"HMSG" if headers else b"MSG"
    sizes = b"%d %d" % (len(headers), len(headers + body)) if headers else b"%d" % len(body)
    return b"%b %b 7 %b %b\r\n%b%b\r\n" % (start, subject, reply, sizes, headers or b"", body)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.one_of(messages, st.just("pong"))), st.data())
async def test_messages_arrive_whole_and_in_order_wherever_the_bytes_are_cut(sent, data):
    client, heard = DirectClient(), []

    async def pong():
        heard.append("pong")

    client.receivers[b"7"], client._process_pong = lambda *message: heard.append(message), pong
    stream = b"".join(b"PONG\r\n" if each == "pong" else encoded(*each) for each in sent)
    cuts = data.draw(st.lists(st.integers(0, len(stream))))
    for start, end in pairwise([0, *sorted(cuts), len(stream)]):
        await client._ps.parse(stream[start:end])
    assert heard == sent
