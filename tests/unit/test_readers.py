"""Whatever a person types or a disk holds, the result is a value or an error that we expect."""

import json
from contextlib import suppress
from datetime import timedelta

import httpx
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from leaseguard.model.errors import BadInput
from leaseguard.model.policy import Policy, PolicyTerms
from leaseguard.policies.rules import names
from leaseguard.providers.vast.launch import VastLaunch
from leaseguard.services import outbound
from leaseguard_cli import terms
from leaseguard_pod.packs.index import RECORD, read_index
from leaseguard_pod.support.failure import Failure
from tests.mangling import mangled


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=8).map("".join)


@example("a-lg-8h-lg-20usd")
@example(f"lg-{'9' * 5000}d")
@given(made_of("lg-", "LG_", "-", "0", "8", "9" * 12, "1.5", "h", "d", "m", "usd", "$", "keep"))
def test_any_name_gives_limits_that_a_job_can_have_or_none(name):
    found = names.read(name)
    PolicyTerms(name="team", **found.terms)
    assert "lg" in name.lower() or found == ({}, [])


@given(st.integers(1, 999), st.integers(1, 99_999), st.sampled_from(["", "ana-", "a b ", "x_"]))
def test_the_limits_in_a_name_are_read_as_they_were_written(hours, usd, start):
    found = names.read(f"{start}lg-{hours}h-LG-{usd}USD")
    assert found == ({"max_runtime": timedelta(hours=hours), "cap_usd": usd}, [])


@given(made_of("*", "?", "[", "]", "!", "-", "z", "a", "\\", "^"), st.text(max_size=20))
def test_any_pattern_is_refused_or_can_be_matched(pattern, name):
    with suppress(ValidationError):
        assert Policy(name="team", account="a", match=pattern).matches(name) in (True, False)


@given(made_of("none", "1", "0", ".5", ",", "$", "h", "m", "=", "'", '"', " ", "e9", "-", "nan"))
def test_any_option_gives_a_value_or_bad_input(text):
    for read in (terms.cap, terms.runtime):
        with suppress(BadInput):
            assert read(text) is not None
    with suppress(BadInput):
        assert terms.labels([text]).keys()
    with suppress(BadInput):
        terms.of_routine(text, text, None)


@given(made_of("0", "9" * 9, "٣", "²", "-", "Tue, 12 Jan ", "2027", " 09:00:00 ", "GMT", "+9999"))
def test_any_retry_after_gives_a_time_in_a_zone_or_none(text):
    at = outbound.retry_at(httpx.Response(429, headers=[(b"retry-after", text.encode())]))
    assert at is None or at.utcoffset() is not None


LAUNCH = {"image": "i", "gpu": "RTX 4090", "disk_gb": 9, "max_usd_per_hour": "1"}


@example(LAUNCH)
@given(mangled(LAUNCH | {"gpus": 2, "interruptible": True, "create": {"env": {"A": "b"}}}))
def test_any_vast_launch_has_a_price_or_is_refused(spec):
    try:
        assert VastLaunch.of(spec).max_usd_per_hour > 0
    except BadInput:
        assert spec != LAUNCH


@given(mangled(["a/b", None]), st.binary(max_size=RECORD.size), st.integers(0, 3))
def test_any_index_names_only_its_own_packs_or_fails(packs, record, count):
    with suppress(Failure):
        content = json.dumps(packs).encode() + b"\n" + record.ljust(RECORD.size, b"\0") * count
        index, listed = read_index(content)
        assert all(listed[pack] for pack in index.bytes_by_pack())
