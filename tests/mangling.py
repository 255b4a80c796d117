"""Valid JSON documents with one defect each, which reach more code than random JSON."""

import copy
from unittest import mock

import httpx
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


class Recording:
    """The HTTP responses to an action, kept so that it can be replayed with one mangled."""

    def __init__(self, action):
        self._action, self._answers = action, {}
        self.honest_result = self._run({})
        self._bodies = {key: answer.json() for key, answer in sorted(self._answers.items())}

    def replay(self, data):
        key = data.draw(st.sampled_from(list(self._bodies)))
        return self._run({key: data.draw(mangled(self._bodies[key]))})

    def _run(self, replacements):
        really_send = httpx.Client.send

        def send(client, request, **options):
            key = f"{request.method} {request.url}"
            if key not in self._answers:
                self._answers[key] = really_send(client, request, **options)
            if key not in replacements:
                return self._answers[key]
            status = self._answers[key].status_code
            return httpx.Response(status, json=replacements[key], request=request)

        with mock.patch.object(httpx.Client, "send", send):
            return self._action()
