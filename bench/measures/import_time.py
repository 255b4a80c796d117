"""The time to import each handler in a new interpreter, with bytecode."""

import os
import subprocess
import sys
import tempfile

from bench.report import Row
from leaseguard_local import packaging

LIBRARIES = (
    "import botocore.session, httpx; from pydantic import BaseModel; "
    "from aws_lambda_powertools import Logger"
)
TIMED = (
    # The layer lacks these, and the libraries would load them here.
    "import sys, time; sys.modules.update(dict.fromkeys(['awscrt', 'click', 'pygments', 'rich'])); "
    "start = time.perf_counter(); {}; print(time.perf_counter() - start)"
)


def measure(quick):
    folders = sorted(path.parent for path in packaging.APPLICATION.glob("functions/*/handler.py"))
    if quick:
        folders = [folder for folder in folders if folder.name in ("api", "pause")]
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        environment["AWS_LAMBDA_FUNCTION_NAME"] = "any"
        deployed = packaging.load_template()["Globals"]["Function"]["Environment"]["Variables"]
        environment |= {name: value for name, value in deployed.items() if isinstance(value, str)}

        def seconds(statement, folder):
            command = [sys.executable, "-c", TIMED.format(statement)]
            return float(subprocess.check_output(command, cwd=folder, env=environment))

        rounds = [
            {"": seconds(LIBRARIES, bytecode)}
            | {folder.name: seconds("import handler", folder) for folder in folders}
            for _ in range(2 if quick else 11)
        ][1:]  # The first run only writes the bytecode.
    best = {name: min(each[name] for each in rounds) for name in rounds[0]}
    plain = best.pop("")
    fastest, slowest = min(best, key=best.get), max(best, key=best.get)
    yield Row(
        f"Handler import time, slowest of {len(best)}",
        f"`{slowest}` {best[slowest] * 1000:.0f} ms, {best[slowest] / plain:.2f} times "
        f"(fastest: `{fastest}` {best[fastest] / plain:.2f})",
        f"The libraries alone: {plain * 1000:.0f} ms",
        "At most 1.3 times",
        best[slowest] <= 1.3 * plain,
    )
