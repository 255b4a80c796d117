"""Child processes that never outlive their parent."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# The child's stdin closes when its parent ends, even by SIGKILL. The child then kills its group.
_TETHERED = """
import os, runpy, signal, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os.killpg(0, signal.SIGKILL)), daemon=True).start()
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@contextmanager
def tethered(
    module: str, arguments: Sequence[str], environment: dict[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `python -m module` with this environment alone, in the folder of its log."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-c", _TETHERED, module, *arguments],
            env={"PATH": os.environ.get("PATH", ""), **environment},
            cwd=log.parent,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with process:
        try:
            yield process
        finally:
            # macOS raises PermissionError once the group has gone.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
