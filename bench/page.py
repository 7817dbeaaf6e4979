"""Writing the results into the manual, between its marker comments."""

from pathlib import Path
from typing import Any

from bench.report import rows_of
from bench.rows import Row, number
from bench.workload import expect


def _table(headings: list[str], lines: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(" ".join(c.replace("|", "\\|").split()) for c in cells) + " |"

    return "\n".join(map(line, [headings, ["---"] * len(headings), *lines]))


def _verdict(row: Row) -> str:
    return row.verdict if row.verdict in ("", "met") else f"**{row.verdict}**"


def _plain(rows: list[Row]) -> str:
    lines = [
        [
            row.name,
            row.amount(row.value),
            row.against and f"{row.against}: {row.amount(row.other)}",
            number(row.ratio),
            f"{row.target} {_verdict(row)}",
            row.note,
        ]
        for row in rows
    ]
    return _table(["", "turnlog", "Against", "Ratio", "Target", "Note"], lines)


def _by_format(rows: list[Row]) -> str:
    formats, lines = list(dict.fromkeys(row.format for row in rows)), {}
    for row in rows:
        cell = row.amount(row.value) + (f" ({number(row.ratio)}x)" if row.ratio else "")
        line = lines.setdefault(row.name, [row.name, *[""] * len(formats), row.target])
        line[1 + formats.index(row.format)] = f"{cell} {_verdict(row).removeprefix('met')}"
    return _table(["", *formats, "Target"], list(lines.values()))


def _source(part: dict[str, Any]) -> str:
    machine, versions = part["machine"], part["versions"]
    return (
        f"Taken on {part['taken_at'][:10]} at commit `{versions['commit']}`, on {machine['cores']} "
        f"cores of {machine['cpu']} with {machine['memory_gb']:.0f} GB, Python "
        f"{versions['python']}, {', '.join(versions['servers'])}."
    )


def write(page: Path, marker: str, parts: dict[str, Any]) -> None:
    """Replace what stands between `<!-- marker -->` and `<!-- /marker -->`."""
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    expect(found, f"{page} lacks {opening} and {closing}")
    rows = rows_of(parts.values())
    in_formats, others = [r for r in rows if r.format], [r for r in rows if not r.format]
    sections = [
        marker == "bench" and "![turnlog and its peers on the invoice run](bench.svg)",
        in_formats and _by_format(in_formats),
        others and _plain(others),
        *dict.fromkeys(map(_source, parts.values())),
    ]
    body = "\n\n".join(filter(None, sections))
    page.write_text(f"{before}{opening}\n\n{body}\n\n{closing}{after}", encoding="utf-8")
