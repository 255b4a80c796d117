"""The package as users get it, outside the checkout."""

import json
import subprocess
from pathlib import Path

import pytest

from leaseguard_local.simulators.akash import OWNER, AkashSimulator

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools" / "bin" / "uv"


def run(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_check_works_and_with_the_extra_so_does_the_demo(tmp_path, source, python):
    if source == "wheel":
        # The wheel is built from the sdist.
        run(UV, "build", "--quiet", "--out-dir", tmp_path, cwd=ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    else:
        url = f"git+{ROOT.as_uri()}"
    venv = tmp_path / "venv"
    leaseguard = venv / "bin" / "leaseguard"
    run(UV, "venv", "--python", python, venv, cwd=ROOT)
    run(UV, "pip", "install", "--python", venv, f"leaseguard @ {url}", cwd=tmp_path)

    with AkashSimulator() as chain:
        chain.set_wallet(100_000_000)
        dseq = chain.deploy(deposit=600_000)
        check = ("check", "--akash", OWNER, "--endpoint", chain.url, "--json")
        status = json.loads(run(leaseguard, *check, cwd=tmp_path, status=1))
    assert [finding["rental"] for finding in status["findings"]] == [dseq]
    assert "extra `local`" in run(leaseguard, "demo", cwd=tmp_path, status=2)
    run(leaseguard, "pod-agent", cwd=tmp_path)
    assert (tmp_path / "leaseguard-pod").exists()
    assert "COMMAND" in run(venv / "bin" / "leaseguard-pod", "--help", cwd=tmp_path)

    extra = f"leaseguard[local] @ {url}"
    run(UV, "pip", "install", "--compile-bytecode", "--python", venv, extra, cwd=tmp_path)
    if (source, python) == ("wheel", "3.11"):  # It takes a minute.
        shown = run(leaseguard, "demo", cwd=tmp_path)
        assert "WRONG" not in shown
        assert "Alerts, as sent" not in shown
        last_screen = shown.partition("What leaseguard did")[2].splitlines()
        assert 15 < len(last_screen) < 24
