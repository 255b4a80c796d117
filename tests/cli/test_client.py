"""The client against an API that misbehaves."""

import traceback

import pytest

from leaseguard_client import BadInput, Client, Denied, NotFound, Refused, RemoteError
from leaseguard_local.simulators.server import Fault, Response, Simulator

TOKEN = "lg_very-secret"
HOLD = {"on": False, "since": None, "note": None}


class Api(Simulator):
    def answer(self, request):
        return Response(200, HOLD | {"added_later": 1})


def problem(status):
    return Response(status, {"title": "No", "status": status, "detail": "the cause; the cure"})


@pytest.fixture
def api():
    with Api() as api:
        yield api


@pytest.fixture
def guard(api):
    with Client(api.url + "/", TOKEN + "\n") as guard:
        yield guard


@pytest.mark.parametrize("trouble", [{"drop": True}, {"answer": problem(503)}])
def test_only_what_is_safe_to_repeat_is_retried(api, guard, trouble):
    api.faults.append(Fault("", times=3, **trouble))
    assert (guard.set_hold(False).on, len(api.requests)) == (False, 4)

    api.faults.append(Fault("", **trouble))
    for call in (lambda: guard.attempt("a"), lambda: guard.create_token("a", "read")):
        api.requests.clear()
        with pytest.raises(RemoteError, match="may have been carried out"):
            call()
        assert len(api.requests) == 1


def test_a_throttled_call_never_happened_so_any_is_retried(api, guard):
    api.faults += [Fault("", Response(429, {"message": "Slow"}), times=2), Fault("", problem(409))]
    with pytest.raises(Refused):
        guard.attempt("a")
    assert len(api.requests) == 3


@pytest.mark.parametrize(
    ("status", "error"), [(401, Denied), (403, Denied), (404, NotFound), (422, BadInput)]
)
def test_a_problem_is_raised_with_its_detail_and_not_retried(api, guard, status, error):
    api.faults.append(Fault("", problem(status)))
    with pytest.raises(error, match=r"^the cause; the cure$"):
        guard.hold()
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    "answer",
    [
        Response(404, b"<html>"),
        Response(200, TOKEN.encode()),
        Response(307, None, {"location": "/elsewhere"}),
    ],
)
def test_a_stranger_at_the_url_is_not_taken_for_the_guard(api, guard, answer):
    api.faults.append(Fault("", answer))
    with pytest.raises(RemoteError, match=r"check (that )?the URL") as raised:
        guard.job("a")
    assert len(api.requests) == 1
    assert TOKEN not in "".join(traceback.format_exception(raised.value)) + repr(guard)


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("http://guard.example", TOKEN),
        ("http://127.0.0.1.guard.example", TOKEN),
        (f"https://me:{TOKEN}@guard.example", "a"),
        ("https://xn--a", TOKEN),
        (TOKEN, "https://guard.example"),
        ("https://guard.example", f"{TOKEN}\nb"),
        ("https://guard.example", f"{TOKEN}é"),
    ],
)
def test_plain_http_and_odd_tokens_are_refused_without_showing_the_token(url, token):
    with pytest.raises(BadInput) as raised:
        Client(url, token)
    assert TOKEN not in str(raised.value)


def test_a_proxy_never_sees_plain_http(api, monkeypatch):
    with Api() as proxy:
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        Client(api.url, TOKEN).hold()
    assert (len(api.requests), proxy.requests) == (1, [])


def test_a_proxy_that_cannot_be_used_is_bad_input_and_keeps_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", f"ftp://{TOKEN}@127.0.0.1:9")
    with pytest.raises(BadInput, match="HTTPS_PROXY") as raised:
        Client("https://guard.example", "a")
    assert TOKEN not in str(raised.value)


def test_bad_arguments_are_refused_before_anything_is_sent(api, guard):
    for call, fix in [
        (lambda: guard.job("a/snapshots"), "is not an id"),
        (lambda: guard.pause(".."), "is not an id"),
        (lambda: guard.amend("a", max_runtime="4"), "max_runtime: give a duration with its unit"),
        (lambda: guard.wait("a", "10"), "timeout: give a duration with its unit"),
        (lambda: guard.amend("a", rentals="pod1"), "rentals: "),
        (lambda: guard.revoke_token(TOKEN), "never the secret"),
    ]:
        with pytest.raises(BadInput, match=fix):
            call()
    assert api.requests == []
