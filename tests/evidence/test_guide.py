import json
import re
from pathlib import Path

from tests.evidence.test_matching import match
from turnlog import Agent, tool
from turnlog.evidence.explanation import Explanation
from turnlog.testing import Call, Reply

PAGE = Path(__file__).parents[2] / "docs/wrong-answers.md"
GUIDE = PAGE.read_text()
INVOICES = json.loads(re.search(r"```json\n(.*?)```", GUIDE, re.S)[1])
# What each conversation looks up, and what is found in it.
CASES = {
    "right": ("INV-2291", []),
    "wrong-lookup": ("INV-2219", ["unknown_argument", "not_looked_up"]),
    "wrong-summary": ("INV-2291", ["not_found"]),
    "no-lookup": (None, ["not_found", "no_lookup"]),
}


@tool(read_only=True)
async def get_invoice(id: str) -> dict:
    """Look up an invoice."""
    return {"id": id, **INVOICES[id]}


async def test_the_guide_tells_three_wrong_answers_apart(turnlog, cli):
    answers = re.findall(r"^> (.*)", GUIDE, re.M)
    async with turnlog.serve(Agent("billing", "anthropic:m", tools=[get_invoice])) as app:
        for (name, (id, kinds)), answer in zip(CASES.items(), answers, strict=True):
            lookup = [Reply("Let me check.", Call("get_invoice", {"id": id}))] if id else []
            app.provider.script(*lookup, Reply(answer))
            await app.ask("Has invoice INV-2291 been paid?", name)
            path = f"/v1/conversations/{name}/explanation"
            told = await app.operator.request("GET", path, Explanation)
            assert [finding.kind for finding in told.findings] == kinds

        examples = re.findall(r"```console\n\$ turnlog (.*?)\n(.*?)```", GUIDE, re.S)
        assert len(examples) == 5
        for command, printed in examples:
            assert (await cli(app, *command.split())).decode() == printed

        told = json.loads(await cli(app, "explain", "wrong-lookup", "--json"))
        assert [(e["turn"], e["index"], e["text"], e["source"]) for e in told["evidence"]] == [
            (2, 0, "INV-2291", "user"),
            (2, 0, "$320.00", "1.1"),
            (2, 0, "PO-77104", "1.1"),
        ]


def test_the_guides_table_of_spellings_is_true():
    rows = re.findall(r"^\| [A-Z][\w -]+ \| (`.*`) \| (`.*`) \|$", GUIDE, re.M)
    assert len(rows) == 5
    for row in rows:
        same, different = (re.findall("`(.*?)`", cell) for cell in row)
        for text in same + different:
            assert list(match(text, same[0]).values()) == [text in same], text
