"""A good JSON document with one thing wrong in it, which reaches deeper than random JSON."""

import copy

from hypothesis import strategies as st

_GONE = object()
_ODD = [
    *(_GONE, None, True, [], {}, [None], [1, 2, 3], {"a": {}}),
    *(0, -1, 1e-300, 1e300, 2**63, 2**64, 10**40),
    *(
        "",
        "0",
        "-1",
        "NaN",
        "Infinity",
        "1e-999999",
        "1e999999",
        "18446744073709551615",
        "0.0000001",
    ),
    *("0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", "2027-01-12T00:00:00"),
    *("../x", "a\nb\x00", "\u202e\U0001f4a5", "x" * 5000),
]


def _places(value, path=()):
    yield path
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, child in children:
        yield from _places(child, (*path, key))


@st.composite
def mangled(draw, document):
    root = [copy.deepcopy(document)]
    *path, last = draw(st.sampled_from(list(_places(root))[1:]))
    parent = root
    for key in path:
        parent = parent[key]
    if (odd := draw(st.sampled_from(_ODD))) is _GONE:
        del parent[last]
    else:
        parent[last] = odd
    return root[0] if root else None
