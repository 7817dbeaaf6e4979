import asyncio

import pytest

from turnlog.providers.transport import Endpoint
from turnlog.testing import Cut, Raw, Reply, ScriptedProvider, Sleep

BODY = b'{"model":"m","max_tokens":1,"stream":true,"messages":[{"role":"user","content":"Hi"}]}'
PIECES = [b"%d," % n for n in range(60)]


@pytest.mark.parametrize("taken", [1, 2, 5])
@pytest.mark.parametrize("ending", [(), (Cut(),)], ids=["whole", "cut"])
async def test_chunks_stay_in_order_whichever_way_each_goes(taken, ending):
    heard, offered = [], []

    def offer(chunk):
        offered.append(chunk)
        takes = len(offered) % taken == 0
        heard.extend([chunk] * takes)
        return takes

    async def on_bytes(chunk):
        heard.append(chunk)
        await asyncio.sleep(0)

    parts = [part for n, p in enumerate(PIECES) for part in (Raw(p), Sleep(0.001 * (n % 2)))]
    async with ScriptedProvider(Reply(*parts, Sleep(0.01), *ending)) as provider:
        endpoint = Endpoint("anthropic", base_url=provider.url, api_key="key", headers={})
        (error,) = await asyncio.gather(
            endpoint.stream(BODY, on_bytes, offer), return_exceptions=True
        )
        await endpoint.close()
    assert (b"".join(heard), bool(error)) == (b"".join(PIECES), bool(ending))
    assert offered
