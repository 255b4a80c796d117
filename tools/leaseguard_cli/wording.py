"""The API writes its fixes for programs. At a terminal they become commands and options."""

import re

_INSTEAD = {
    'send {"discard": true}': "add --discard",
    "send `Bearer <token>`": "get another with `leaseguard tokens create NAME --stack STACK`",
    "use PATCH": "use `leaseguard amend`",
    "with PATCH": "with `leaseguard amend` and --snapshot-path or --snapshot-hook",
    "set limit_wins": "use --limit-wins",
    "call /attempts": "run `leaseguard attempt`",
    "after /attempts": "after `leaseguard attempt`",
    "PUT /v1/tenants": "`leaseguard tenants set`",
    "POST /v1/quotes": "`leaseguard quote`",
    "set it to true": "add --limit-wins",
    "lasts: ": "--for: ",
    "as_of: ": "--as-of: ",
    "monthly_cap_usd: ": "--monthly-cap: ",
    "cap_usd: a ": "--cap: a ",
    "max_runtime: ": "--runtime: ",
    "max_crashes: ": "--max-crashes: ",
    "on_exit: ": "--on-exit: ",
    "fallback_seconds_per_unit": "--seconds-per-unit",
    "rate_usd_per_hour": "--rate",
}


def for_people(text: str) -> str:
    for phrase, instead in _INSTEAD.items():
        # After a dot, the phrase is a key of the config.
        text = re.sub(rf"(?<![.\w]){re.escape(phrase)}", instead, text)
    return text
