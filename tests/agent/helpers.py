import os
import stat
import time
from pathlib import Path

from leaseguard_local.simulators.server import Fault
from leaseguard_pod.pack import Archive

# Appends a line to the file "starts" each time it starts.
WORKER = ["sh", "-c", "echo $$ >> starts; exec sleep 60"]


def eventually(condition, seconds=20):
    give_up_at = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(0.01)
    return outcome


def let_reports_pass(guard, count=5):
    """Gives the agent time in which to do what it should not."""
    wanted = len(guard.reports) + count
    eventually(lambda: len(guard.reports) >= wanted)


def silence(server):
    server.faults.append(Fault("", drop=True))


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def write(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return root


def contents(root):
    files = (path for path in Path(root).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def archive_of(*paths):
    return b"".join(Archive([str(path) for path in paths]).chunks())


def picture(root):
    """All that a snapshot promises to keep."""
    seen = {}
    for path in [Path(root), *Path(root).rglob("*")]:
        status = path.lstat()
        body = path.readlink() if path.is_symlink() else None
        if stat.S_ISREG(status.st_mode):
            body = (path.read_bytes(), status.st_nlink)
        seen[path] = (status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, body)
    return seen
