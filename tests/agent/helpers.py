import os
import stat
import time
from pathlib import Path

from leaseguard_local.simulators.server import Fault
from leaseguard_pod.pack import Archive

# Appends a line to the file "starts" each time it starts.
WORKER = ["sh", "-c", "echo $$ >> starts; exec sleep 60"]


def until(read, patience=90):
    """Looks less often as it waits, since a look at the local stack runs a Lambda."""
    started = time.monotonic()
    while not (value := read()):
        waited = time.monotonic() - started
        assert waited < patience, "it never happened"
        time.sleep(min(0.01 + waited / 10, 0.25))
    return value


def let_reports_pass(guard, count=5):
    """Gives the agent time in which to do what it should not."""
    wanted = len(guard.reports) + count
    until(lambda: len(guard.reports) >= wanted)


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
