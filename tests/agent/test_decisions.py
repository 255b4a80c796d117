import json
from dataclasses import replace

import pytest

from leaseguard_pod.limits import DeadlineAnswer, Facts, Pod, deadline_of, ending_of, obstacle_of
from leaseguard_pod.protocol import Orders
from leaseguard_pod.settings import Limits, read_settings
from leaseguard_pod.support.failure import Complaints, describe
from leaseguard_pod.support.shapes import Malformed, parse
from leaseguard_pod.support.web import is_private_channel

POD = Pod(started_at=1000, usd_per_hour=48, has_volume_disk=False, volume_path=None)
FACTS = Facts(Limits(runtime_seconds=7200), this_boot=3000, first_boot=1030, pod=POD)


@pytest.mark.parametrize(
    ("changes", "deadline"),
    [
        ({}, 8200),
        ({"pod": None}, 8230),
        ({"limits": Limits()}, None),
        ({"limits": Limits(7200, 48)}, 4600),
        ({"limits": Limits(7200, 480)}, 8200),
        ({"limits": Limits(None, 0)}, 1000),
        ({"limits": Limits(None, 48), "pod": replace(POD, usd_per_hour=0)}, None),
        ({"answer": DeadlineAnswer(2000, 2500, "stop")}, 2500),
        ({"answer": DeadlineAnswer(2000, 9000, "stop")}, 9000),
        ({"answer": DeadlineAnswer(2000, None, "stop")}, None),
        ({"answer": DeadlineAnswer(900, 950, "stop")}, 8200),
        ({"answer": DeadlineAnswer(900, 950, "stop"), "this_boot": 890}, 950),
    ],
)
def test_the_deadline(changes, deadline):
    assert deadline_of(replace(FACTS, **changes)) == deadline


@pytest.mark.parametrize(
    ("pod", "said", "ending"),
    [
        (POD, None, "terminate"),
        (POD, "stop", "stop"),
        (replace(POD, has_volume_disk=True), "terminate", "stop"),
        (None, None, "stop"),
        (None, "stop", "stop"),
        (None, "terminate", "terminate"),
        (replace(POD, has_volume_disk=None), None, "stop"),
    ],
)
def test_the_way_of_ending(pod, said, ending):
    facts = replace(FACTS, pod=pod, answer=said and DeadlineAnswer(3000, 3000, said))
    assert ending_of(replace(facts, is_read_in_this_boot=bool(pod))) == ending


@pytest.mark.parametrize("pod", [POD, None])
@pytest.mark.parametrize("answer", [DeadlineAnswer(2000, 2000, "terminate"), None])
def test_what_an_earlier_boot_learned_terminates_nothing(pod, answer):
    assert ending_of(replace(FACTS, pod=pod, answer=answer)) == "stop"


@pytest.mark.parametrize("trait", ["locked", "in_cluster"])
def test_a_lock_or_a_cluster_is_an_obstacle_only_to_a_pod_with_a_deadline(trait):
    facts = replace(FACTS, pod=replace(POD, **{trait: True}))
    assert obstacle_of(facts)
    assert obstacle_of(replace(facts, limits=Limits())) is None
    assert obstacle_of(replace(facts, limits=Limits(), answer=DeadlineAnswer(2000, 9000, "stop")))


@pytest.mark.parametrize(
    "fault",
    [
        {"protocol": 2},
        {"hold": None},
        {"hold": "false"},
        {"interval_seconds": float("nan")},
        {"deadline": {"ending": "stop"}},
        {"deadline": {"in_seconds": 5, "ending": "explode"}},
        {"snapshot": {"id": "s1", "paths": "/data"}},
    ],
)
def test_a_doubtful_answer_is_ignored(fault):
    answer = {"protocol": 1, "interval_seconds": 5, "hold": False} | fault
    with pytest.raises(Malformed, match=next(iter(fault))):
        parse(Orders, json.dumps(answer).encode(), "answer")


@pytest.mark.parametrize(
    ("url", "is_private"),
    [
        ("https://guard.invalid/stage", True),
        ("http://127.0.0.1:8000", True),
        ("http://[::1]:8000", True),
        ("http://localhost", True),
        ("http://guard.invalid", False),
        ("http://127.0.0.1@guard.invalid", False),
        ("file:///data", False),
    ],
)
def test_plain_http_is_for_loopback_only(url, is_private):
    assert is_private_channel(url) == is_private


def test_what_would_defeat_the_agent_is_complained_of(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    complaints = Complaints()
    environ = {
        "RUNPOD_POD_ID": "pod",
        "LEASEGUARD_RUNPOD_ENDPOINT": "https://runpod.invalid/v2",
        "LEASEGUARD_API": "https://guard.invalid",
        "LEASEGUARD_POD_TOKEN": "token",
        "LEASEGUARD_RUNTIME_SECONDS": "4h",
        "LEASEGUARD_BUDGET_USD": "50.00",
    }
    assert read_settings(environ, complaints).limits == Limits(None, 50)
    assert complaints.current() == [
        "RUNPOD_API_KEY is not set, so the agent cannot end this pod",
        "the image has no CA certificates: install ca-certificates",
        "LEASEGUARD_RUNTIME_SECONDS is not a number of zero or more, and is ignored",
    ]


def test_error_texts_are_short_valid_and_never_a_strangers():
    assert describe(ValueError("Invalid header value 'Bearer token'")) == "ValueError"
    assert len(describe(OSError(5, "I/O error", "\udce9" * 400)).encode()) == 300
