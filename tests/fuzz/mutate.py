"""Changes that keep JSON well formed, since changed bytes seldom get past a decoder."""

import copy
import json

from tests.providers.test_every_reader import ODD

_VALUES = [*ODD, 2, 3, 2**45, 2**63, -(2**63), 1e308, 0.5, "1.0", "1.1", "x" * 300]


def _places(value):
    pending = [value]
    for holder in pending:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])


def _parse(line):
    start = line.find(b"{") if line.startswith(b"data:") else 0
    try:
        return line[:start], [json.loads(line[start:])]
    except (ValueError, RecursionError):
        return None


def restructure(data, random):
    """Moves a line, or changes one place in a line's JSON."""
    lines = data.split(b"\n")
    at, other = (random.choice([n for n, x in enumerate(lines) if x] or [0]) for _ in range(2))
    parsed, donor = _parse(lines[at]), _parse(lines[other])
    if not (parsed and donor) or random.random() < 0.1:
        if random.random() < 0.5:
            del lines[at]
        else:
            lines[at:at] = [lines[other], b""]
        return b"\n".join(lines)
    prefix, root = parsed
    holder, key = random.choice(list(_places(root)))
    offered = list(_places(donor[1]))
    source, name = random.choice(offered)
    match random.randrange(6):
        case 0 if holder is not root:
            del holder[key]
        case 1 if isinstance(holder, dict):
            holder[str(name)] = source[name]
        case 1 if holder is not root:
            holder.insert(key, random.choice(holder))
        case 2 | 3:
            source, name = random.choice([p for p in offered if p[1] == key] or offered)
            holder[key] = source[name]
        case _:
            holder[key] = copy.deepcopy(random.choice(_VALUES))
    try:
        lines[at] = prefix + json.dumps(root[0], ensure_ascii=True).encode()
    except RecursionError:
        return data
    return b"\n".join(lines)


def scramble(data, random):
    """For where libFuzzer's own changes are not at hand."""
    at, start = (random.randrange(len(data) + 1) for _ in range(2))
    put = random.choice([random.randbytes(1), data[start : start + 8], b""])
    return data[:at] + put + data[at + random.randrange(3) :]
