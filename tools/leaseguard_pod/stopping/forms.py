"""What a file's name and its first and last bytes say of whether it survives being cut."""

import re
from typing import Literal

Form = Literal[
    "store",  # The file is made to survive a kill.
    "log",  # The file is a log or a lock, whose last bytes nobody misses.
    "lines",  # The file is a log, unless it grows like an export.
    "unclosed",  # The file is whole only once its writer has closed it.
    "truncated",  # The file's own bytes show that its end is missing.
    "unknown",
]

DURABLE = ("store", "log")

HEAD_BYTES = 64
TAIL_BYTES = 4096

_STORE_NAMES = re.compile(
    r"""
      (-wal|-journal|-shm|\.wal)$                          # SQLite and DuckDB
    | /(MANIFEST-\d+|\d{6,}\.(sst|ldb|blob|vlog))$         # RocksDB and LevelDB
    | /pg_(wal|xact)/ | /(base/\d+|global)/\d+(_\w+)?(\.\d+)?$  # Postgres
    | \.aof$                                               # Redis
    """,
    re.VERBOSE,
)
_STORE_HEADS = re.compile(
    rb"""
      SQLite\ format\ 3\0
    | .{8}DUCK
    | (.{12}|.{16})?\xde\xc0\xef\xbe  # LMDB and its lock file
    | .{16}\xed\xda\x0c\xed           # Bolt
    """,
    re.VERBOSE | re.DOTALL,
)
_LOG_NAMES = re.compile(r"(\.tfevents\.[^/]*|[/.](log|LOG|wandb|lck|(?i:(lock|pid)([-_]?file)?)))$")
_NUMBER = re.compile(rb"[\d\s.]{1,32}")  # Such a file has a process id or a heartbeat's time.
_BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_JSON_DOCUMENT = re.compile(rb"[\[{]+\r?\n")
_INSIDE_JSON = re.compile(rb'\s*".*|.*[,\[{]\s*|\s+(\S*|[\[{].*)')


def form_of(path: str, head: bytes, tail: bytes, is_console: bool = False) -> Form:
    """Judges a file that is open for writing. `is_console` marks a process's stdout or stderr."""
    if _STORE_NAMES.search(path) or _STORE_HEADS.match(head):
        return "store"
    if _LOG_NAMES.search(path) or _NUMBER.fullmatch(head):
        return "log"
    # HDF5 marks a file as open until its writer closes it, and gzip writes its trailer only then.
    if head.startswith((b"\x89HDF", b"\x1f\x8b")):
        return "unclosed"
    if head.startswith(b"PK\3\4"):
        return "unknown" if b"PK\5\6" in tail else "truncated"
    if _BINARY.search(head + tail) or _is_open_json(head, tail):
        return "unknown"
    # A buffered log may end anywhere in a line.
    return "lines" if is_console or b"\n" in tail or b"\r" in tail else "unknown"


def _is_open_json(head: bytes, tail: bytes) -> bool:
    """A log may begin with its settings as JSON, but then it has lines of other kinds."""
    whole_lines = re.split(rb"[\r\n]+", tail)[1:-1]
    return bool(_JSON_DOCUMENT.match(head)) and all(map(_INSIDE_JSON.fullmatch, whole_lines))
