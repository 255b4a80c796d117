import io
import os
import stat
import sys
import tarfile
import time
from pathlib import Path

from leaseguard_local.simulators.server import Fault
from leaseguard_pod.archive.contents import contents_of
from leaseguard_pod.archive.entries import inflate
from leaseguard_pod.archive.paths import resolve
from leaseguard_pod.archive.unpack import unpack
from leaseguard_pod.packs.compression import Compressor
from leaseguard_pod.packs.index import Index, Record
from leaseguard_pod.packs.scan import Scan

# This workload appends a line to the file "starts" each time it starts.
WORKER = ["sh", "-c", "echo $$ >> starts; exec sleep 60"]
# This patch shortens the agent's wait for the guard's first answer.
IMPATIENT = "boot.BRIEF_SECONDS = 0.2"
# This patch makes the agent take a shorter pause between files for a lull.
BRISK = "cuts.LULL_SECONDS, cuts.GLANCE_SECONDS = 0.5, 0.25"
# In a container, root cannot inspect every process.
AS_IN_A_CONTAINER = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
PRELUDE = """
import itertools, os, signal, time
def save(steps, piece=1000, mode="wb", pause=0.02):
    with open("data/model.ckpt", mode, buffering=0) as file:  # in place, as torch.save does
        for _ in range(steps):
            file.write(b"w" * piece)
            time.sleep(pause)
def on_term(work):
    signal.signal(signal.SIGTERM, lambda *_: (work(), os._exit(0)))
def ready():
    print(os.getpid(), file=open("starts", "a"), flush=True)
"""


def until(read, patience=90):
    """Polls with backoff, since each poll of the local stack runs a Lambda."""
    started = time.monotonic()
    while not (value := read()):
        waited = time.monotonic() - started
        assert waited < patience, "it never happened"
        time.sleep(min(0.01 + waited / 10, 0.25))
    return value


def let_reports_pass(guard, count=5):
    """Waits long enough for a wrong action by the agent to show."""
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


def scan_of(*paths, on_symlink=lambda _path, _real: None, check=lambda: None):
    """Returns the scan of the paths, and their .tar.gz."""
    packed, compressor = [], Compressor()

    def store(chunk_id, chunk):
        packed.append(compressor.compress(chunk))
        return Record(chunk_id, 0, 1, len(packed) - 1, len(packed[-1]))

    scan = Scan(Index(), store, check)
    scan.run(contents_of([str(path) for path in paths]).roots, on_symlink)
    return scan, b"".join(packed[record.offset] * record.times for record in scan.index)


def archive_of(*paths):
    return scan_of(*paths)[1]


def restore(archive, *paths, part_bytes=1 << 20):
    roots = resolve([str(path) for path in paths])
    starts = range(0, len(archive), part_bytes)
    unpack(inflate(archive[start : start + part_bytes] for start in starts), roots, roots)


def run_once(container):
    container.boot(["true"])
    assert container.exit_code() == 0


def take_snapshot(guard, *paths, snapshot_id="s1", **options):
    def outcome():
        result = guard.last.get("snapshot")
        return result and result["id"] == snapshot_id and result["state"] != "uploading" and result

    guard.order_snapshot(snapshot_id, *paths, **options)
    return until(outcome)


def saved_size(guard):
    content = guard.store.archive_of(guard.result("snapshot", "uploaded"))
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return next(entry.size for entry in archive if entry.name.endswith("model.ckpt"))


def restore_from(result, guard, container, mode="replace"):
    """Boots with the snapshot that was reported, and returns the paths that were written."""
    guard.order_restore_of(result, mode)
    run_once(container)
    return guard.last["restore"]["written"]


def patched(statement):
    """Returns the command for an agent whose modules are patched."""
    modules = (
        "from leaseguard_pod import boot, main; from leaseguard_pod.archive import mounts; "
        "from leaseguard_pod.snapshots import volumes; "
        "from leaseguard_pod.live import readiness, snapshot as live; "
        "from leaseguard_pod.packs import scan; "
        "from leaseguard_pod.stopping import cuts, tracing, watch"
    )
    return [sys.executable, "-S", "-c", f"{modules}; {statement}; main.main()"]


def picture(root):
    """Returns everything about the files that a snapshot promises to keep."""
    seen = {}
    for path in [Path(root), *Path(root).rglob("*")]:
        status = path.lstat()
        body = path.readlink() if path.is_symlink() else None
        if stat.S_ISREG(status.st_mode):
            body = (path.read_bytes(), status.st_nlink)
        seen[path] = (status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, body)
    return seen
