"""`leaseguard check`, against a script that fetches and parses the same pages."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.report import Row
from leaseguard_local.simulated import simulated
from tests.cli.driver import as_toml

BASELINE = """
import json, sys, httpx, typer, rich.table
asked = json.load(sys.stdin)
with httpx.Client() as http:
    pages = [http.get(url, params=query, headers=sent).json() for url, query, sent in asked]
"""


def measure(quick):
    for rentals in (10, 100 if quick else 10_000):
        ours, as_json, plain = time_check(rentals, 1 if quick else 3)
        yield Row(
            f"Time of `check`: {rentals:,} rentals",
            f"{ours[0]:.2f} s, {ours[0] / plain[0]:.1f} times; with `--json` "
            f"{as_json[0] / plain[0]:.1f} times. Its own CPU: {ours[1]:.2f} s",
            f"Fetch and parse: {plain[0]:.2f} s. Its own CPU: {plain[1]:.2f} s",
            "At most 1.8 times" if rentals > 10 else "",
            max(ours[0], as_json[0]) <= 1.8 * plain[0] or rentals == 10,
        )


def time_check(rentals, rounds):
    with simulated() as providers, tempfile.TemporaryDirectory() as home:
        providers.runpod.set_balance(100_000_000)
        providers.akash.set_wallet(10**14)
        for number in range(rentals // 2):
            providers.runpod.create_pod(name=f"frame-{number}", cost="0.44", age_seconds=3600)
            providers.akash.deploy(deposit=500_000_000, age_blocks=600)
        settings = providers.settings()
        Path(home, "leaseguard.toml").write_text(as_toml({"accounts": settings["accounts"]}))
        environment = os.environ | providers.secrets() | {"PYTHONDONTWRITEBYTECODE": ""}
        both = (providers.runpod, providers.akash)

        def seconds_of(*arguments, typed=""):
            for simulator in both:
                simulator.requests.clear()
            start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
            command, options = [sys.executable, *arguments], {"env": environment, "cwd": home}
            ran = subprocess.run(
                command, input=typed.encode(), capture_output=True, check=False, **options
            )
            if ran.returncode > 1 or b"Traceback" in ran.stderr:
                raise RuntimeError(ran.stderr.decode() + ran.stdout.decode()[-2000:])
            cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
            return time.perf_counter() - start, cpu

        def one_round():
            ours = [seconds_of("-m", "leaseguard_cli", "check", *flag) for flag in ([], ["--json"])]
            asked = [(s.url + r.path, r.query, r.headers) for s in both for r in s.requests]
            return *ours, seconds_of("-c", BASELINE, typed=json.dumps(asked))

        return map(min, zip(*(one_round() for _ in range(rounds)), strict=True))
