from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.evidence.mentions import claims, holdings

examples = settings(max_examples=150, derandomize=True, deadline=None)


def match(answer, result):
    """Each mention, with False if nothing backs it, and otherwise its note or True."""
    keys = holdings(result).keys
    return {
        claim.text: next(
            (note or True for key, note in claim.mention.readings() if key in keys), False
        )
        for claim in claims(answer)
    }


SAME = [
    *[
        (text, "2026-02-14")
        for text in [
            "14 February 2026",
            "February 14, 2026",
            "Feb. 14th, 2026",
            "14th of Feb 2026",
            "14 FEB 2026",
            "14-Feb-2026",
            "14-Feb-26",
            "14Feb2026",
            "14/02/2026",
            "02/14/2026",
            "2/14/26",
            "14.02.2026",
            "2026/2/14",
            "14 February",
            "Feb 14",
            "February 2026",
            "2026-02",
            "02/2026",
            "14. Februar 2026",
            "14 février 2026",
            "14 de febrero de 2026",
            "2026年2月14日",
            "2026\u201102\u201114",
            "14\xa0February\xa02026",
            "14** February **2026",
            "february the 14th",
            "2026",
        ]
    ],
    ("14 February 2026", {"at": "2026-02-14T23:59:01.123+05:30"}),
    ("14 February 2026", "2026-02-14 09:30:00"),
    ("2026-02-14", "Sat, 14 Feb 2026 09:30:00 GMT"),
    ("3 April 2026", "03.04.2026"),
    ("03/04/2026", "3/4/2026"),
    ("May 5", "2026-05-05"),
    *[
        (text, 1840.5)
        for text in [
            "1,840.50",
            "$1,840.50",
            "US$1,840.50",
            "1840.500",
            "1.840,50 €",
            "1 840,50 EUR",
            "1\u202f840,50€",
            "CHF 1'840.50",
            "USD1840.50",
            "1840,5",
            "1,840.50 dollars",
            "$**1,840.50",
            "€ 1.840,50",
            "$1,840.50 USD",
        ]
    ],
    ("1840.5", "Total: $1,840.50."),
    ("$1,840.50", {"lines": [{"sum": {"gross": "1840.50"}}]}),
    ("$1,840.50", '{"note": "a\\nb", "sum":[7,1840.5]}'),
    ("$1,840.50", "id,sum,due\nINV-2291,1840.50,2026-02-14"),
    ("$1,840.00", 1840),
    ("₹1,84,000", 184000),
    ("1.234.567", 1234567),
    ("$1.2 million", 1200000),
    ("$5k", 5000),
    ("$5", 5.0),
    ("$0.30", 0.1 + 0.2),
    ("\u2212$50.00", -50),
    ("7.50 %", "VAT 7.5%"),
    ("19 percent", 19),
    ("48213", {"id": "48213"}),
    ("9007199254740993", 9007199254740993),
    *[
        (text, {"id": "INV-2291"})
        for text in [
            "inv-2291",
            "INV\u20112291",
            "INV\u20132291",
            "INV 2291",
            "INV2291",
            "INV_2291",
            "INV**-2291",
            "INV\\-2291",
            "INV-\u200b2291",
        ]
    ],
    ("INV-2291", {"INV-2291": "paid"}),
    ("INV-2291", "https://pay.example.com/invoices/INV-2291.pdf?x=1"),
    ("INV-2291", "files/INV-2291.pdf"),
    ("INV-2291", "is inv 2291 paid"),
    ("ch_3Nx8Kq2eZvKY", "ch_3Nx8Kq2eZvKY"),
    ("550E8400-E29B-41D4-A716-446655440000", "550e8400-e29b-41d4-a716-446655440000"),
    ("DE89 3704 0044 0532 0130 00", "DE89370400440532013000"),
    ("+1 (415) 555-0134", "+14155550134"),
    ("Ana.Ruiz@Example.com", "Ana <ana.ruiz@example.com>"),
    ("https://Example.com/pay/7/", "http://example.com/pay/7"),
    ("example.com", "https://www.example.com/pay"),
    ("v2.14.1", "2.14.1"),
    ("cus_NffrFeUf", {"customer": "cus_NffrFeUf"}),
    ("xxxx-4242", {"last4": "4242"}),
    ("99¢", 0.99),
    ("50 cents", "$0.50"),
    ("2025", "2025-Q3"),
    ("10482", {"order_id": 10482}),
    ("00451237", {"policy_number": 451237}),
    ("250", "totals: [250]"),
]


@pytest.mark.parametrize(("text", "result"), SAME)
def test_another_spelling_of_the_same_value_is_found(text, result):
    for sentence in ("{}", "It says {}.", "So (**{}**), yes", "| `{}` | x", "_{}_, then"):
        assert match(sentence.format(text), result) == {text: True}


DIFFERENT = [
    ("cus_NffrFeUg", "cus_NffrFeUf"),
    ("$10,482", {"order_id": 10482}),
    ("$1,841", 1840.5),
    ("$25.00", {"amount": 2500, "currency": "USD"}),
    ("$1.3M", 1234567),
    ("48,000", 48211),
    ("12.4%", 0.12345),
    ("xxxx-4243", "4242 4242 4242 4242"),
    ("415-555-0135", "+14155550134"),
    ("a1b2c3e", "a1b2c3d4e5f60718293a4b5c6d7e8f9012345678"),
    ("INV-229", "INV-2291"),
    ("INV-2291", "INV-229"),
    ("INV-2291", "INV-2291-A"),
    ("INV-2291", "XINV-2291"),
    ("PAY-2291", "INV-2291"),
    ("PAY 2291", "INV-2291"),
    ("PAY-2291", 2291),
    ("$2,291", "INV-2291"),
    ("A-1-23", "A-12-3"),
    ("2026-0042", "2026-0043"),
    ("840.50", "1,840.50"),
    ("840.50", "1 840,50"),
    ("840.50", 1840.5),
    ("1,840", 1840.5),
    ("1,840", 1.84),
    ("$1.840", 1840),
    ("$18,405", 1840.5),
    ("$1,840.50", 184050),
    ("$14", "2026-02-14T14:14:14Z"),
    ("$2026", "2026-02-14"),
    ("$15", "15%"),
    ("15%", "$15"),
    ("-$50", 50),
    ("$1", True),
    ("9007199254740993", 9007199254740992),
    ("4 February 2026", "2026-02-14"),
    ("14 February 2025", "2026-02-14"),
    ("14 February 2026", {"a": "2026-02-13", "b": "2025-02-14"}),
    ("14 February 2026", "RUN-2026-02-14-7"),
    ("30 February 2026", "2026-03-02"),
    ("03/04/2026", "04/03/2026"),
    ("ana@example.com", "diana@example.com"),
    ("ana@example.co", "ana@example.com"),
    ("https://example.com/pay/7", "https://example.com/pay/77"),
    ("https://example.com/a_(b)", "https://example.com/a_(c)"),
]


@pytest.mark.parametrize(("text", "result"), DIFFERENT)
def test_a_value_that_only_looks_alike_is_not_found(text, result):
    assert match(f"It says {text}.", result) == {text: False}


@pytest.mark.parametrize(
    ("text", "result", "note"),
    [
        ("03/04/2026", "2026-04-03", "read as 3 April, though it could mean 4 March"),
        ("03/04/2026", "2026-03-04", "read as 4 March, though it could mean 3 April"),
        ("3 April 2026", "04/03/2026", "the source's date can be read day first or month first"),
        ("14 February 2026", 1771070400, "the source has a Unix time, read in UTC"),
        ("1.840 €", 1840, "read as 1840"),
        ("€1,840", "1.840 €", "the source's dot is read as thousands"),
        ("15%", 0.15, "the source has 0.15"),
        ("$50", -50, "the source has it as negative"),
        ("$1,840.50", {"amount_cents": 184050}, "the source has it in cents"),
        ("$25.00", {"amount": 2500, "currency": "usd"}, "the source has it in cents"),
        ("5 January 2026", "20260105", "the source has a number, read as YYYYMMDD"),
        ("(415) 555-0134", "+14155550134", "the source has a country code"),
        ("+44 20 7946 0958", "020 7946 0958", "the source has no country code"),
        ("a1b2c3d", "a1b2c3d4e5f60718" * 2, "the source has a longer id that starts so"),
        ("2292", "INV-2292", "the source has it as part of an id"),
        *[
            (text, value, "the source's figure rounds to it")
            for text, value in {
                "22": 22.2,
                "-3.5": -3.46,
                "$189.84": 189.8400001,
                "$1.2M": 1234567.89,
                "12.3%": 0.12345,
            }.items()
        ],
    ],
)
def test_a_match_that_rests_on_a_guess_says_so(text, result, note):
    assert match(text, result) == {text: note}


@pytest.mark.parametrize(
    "text",
    [
        "1. Open it\n2) Pay it\n  **21.** Wait\n### 22. Done\n(23) More",
        "I found 3 invoices, and one of the 2 is paid. Step 4 takes 5-10 days, or a 14-day wait.",
        "This is the 2nd reminder, and the 21st. We are open 24/7, from 9:30 to 17:45 or 5pm.",
        "You may 5 times use 2FA or p99 in Q1 for B2B, e.g. by e-mail and/or post.",
        "Order 2 more, in that case. Our #1 choice is a 2-for-1.",
        "I'm 100% sure [23][^24]: 256-bit SHA-256 over UTF-8. Step 21 is your 401(k), at 10.30am.",
    ],
)
def test_numbering_and_counting_words_are_not_checked(text):
    assert match(text, None) == {}


@pytest.mark.parametrize(
    ("answer", "result", "texts"),
    [
        ("Invoice 2291, or #2291, is paid.", "INV-2291", ["2291"]),
        ("The account ending in 3000.", "DE89370400440532013000", ["3000"]),
        ("The year ending in 2026.", "2026-12-31", ["2026"]),
        ("It is rated 4.5/5.", 4.5, ["4.5"]),
        ("Order 7.", {"id": 7}, ["7"]),
        ("From 14\u201316 March 2026.", ["2026-03-14", "2026-03-16"], ["14", "16 March 2026"]),
        ("It takes 30-45 days.", [30, 45], ["30", "45"]),
        ("Between $10-$25.", [10, 25], ["$10", "$25"]),
        ("A 30-day term for 45kg at $50/month.", [30, 45, 50], ["30", "45", "$50"]),
        ("INV-2291\u2014paid. INV-7/INV-8 too.", "INV-7 INV-8 INV-2291",
         ["INV-2291", "INV-7", "INV-8"]),
        ("On Feb 14, 1,840.50 was paid.", ["2026-02-14", 1840.5], ["Feb 14", "1,840.50"]),
        ("See [it](https://a.org/x_1), or b@a.org.", "b@a.org https://a.org/x_1",
         ["https://a.org/x_1", "b@a.org"]),
        ("发票INV-2291的金额为1,840.50元", ["INV-2291", 1840.5], ["INV-2291", "1,840.50"]),
    ],
)  # fmt: skip
def test_mentions_are_told_apart_in_running_text(answer, result, texts):
    assert match(answer, result) == dict.fromkeys(texts, True)


def test_a_figure_after_about_may_be_round():
    assert all(match("About 48,000 users owe roughly $1,800.", [48211, 1840.5]).values())
    assert match("About 49,000 users.", 48211) == {"49,000": False}


@examples
@given(st.integers(1, 10**11), st.sampled_from([",.", ".,", " ,", "'."]), st.integers(1, 10**6))
def test_any_amount_is_found_in_any_style_and_no_other_is(cents, marks, off):
    text = f"{cents / 100:,.2f} €".translate(str.maketrans(",.", marks))
    assert match(text, cents / 100) == {text: True}
    assert match(text, (cents + off) / 100) == {text: False}


@examples
@given(
    st.dates(date(1990, 1, 1), date(2060, 1, 1)),
    st.dates(date(1990, 1, 1), date(2060, 1, 1)),
    st.sampled_from(["%d %B %Y", "%b %d, %Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y"]),
)
def test_any_date_is_found_in_any_style_and_no_other_is(day, other, style):
    text = day.strftime(style)
    assert match(text, f"{day}T10:00:00Z") == {text: True}
    assert match(text, str(other)) == {text: day == other}


PIECES = [*"0123456789,.-/ :_*`$€%#@+()\n\\\u200b\u2013\u0663", "INV", "May", "EUR", "2026", "www."]


@settings(examples, max_examples=1000)
@given(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=30).map("".join))
def test_any_text_backs_itself_and_every_mention_is_where_it_says(text):
    assert all(match(text, ["x", f" {text}"[0] + text]).values())
    for claim in claims(text):
        assert claim.text == text[claim.start : claim.end] != ""
