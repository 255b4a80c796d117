"""What a file's name and its first and last bytes say of whether it survives being cut."""

import re
from fnmatch import fnmatchcase
from typing import Iterable, Literal

Form = Literal[
    "store",  # The file is made to survive a kill.
    "log",  # The file is a log or a lock, whose last bytes nobody misses.
    "lines",  # The file is a log, unless it grows like an export.
    "text",  # The file has lines too, but nothing shows that it is a log.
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
    | /(ibdata\d+|ib_logfile\d+|\#ib_[^/]+|undo_?\d{3})$ | \.ibd$  # MySQL
    | /WiredTiger[^/]*$ | \.wt$                            # MongoDB
    | \.aof$                                               # Redis
    | /translog-\d+\.tlog$                                 # Elasticsearch
    """,
    re.VERBOSE,
)
_STORE_HEADS = re.compile(
    rb"""
      SQLite\ format\ 3\0
    | .{8}DUCK
    | (.{12}|.{16})?\xde\xc0\xef\xbe  # LMDB and its lock file
    | .{16}\xed\xda\x0c\xed           # Bolt
    | \xfebin                         # MySQL's binary log
    """,
    re.VERBOSE | re.DOTALL,
)
_LOG_NAMES = re.compile(r"(\.tfevents\.[^/]*|[/.](log|LOG|wandb|lck|(?i:(lock|pid)([-_]?file)?)))$")
_LOG_WORDS = re.compile(
    r"/logs?/[^/]*$|[/.](std)?(out|err)$|[/._-](logs?|loss(es)?|metrics|progress|monitor)([._-][^/]*)?$"
)
_DATA_NAMES = re.compile(r"\.(csv|tsv|jsonl?|ndjson|sql|dump|xml|ya?ml)$", re.IGNORECASE)
_MEDIA_NAMES = re.compile(
    r"\.(png|jpe?g|webp|gif|bmp|tga|tiff?|exr|hdr|dpx|wav|mp3|flac|ogg|mp4|m4s|mkv|mov|webm)$",
    re.IGNORECASE,
)
_TEMPORARY_NAMES = re.compile(
    r"\.(te?mp|part|partial|incomplete|crdownload)([.-]?[\w-]*\d[\w-]*)?$"
)
_NUMBER = re.compile(rb"[\d\s.]{1,32}")  # Such a file has a process id or a heartbeat's time.
_BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_JSON_DOCUMENT = re.compile(rb"[\[{]+\r?\n")
_INSIDE_JSON = re.compile(rb'\s*".*|.*[,\[{]\s*|\s+(\S*|[\[{].*)')


def form_of(path: str, head: bytes, tail: bytes, is_console: bool = False) -> Form:
    """Judges a file that is open for writing. `is_console` marks a process's stdout or stderr."""
    if is_store(path, head):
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
    if not (is_console or b"\n" in tail or b"\r" in tail):
        return "unknown"
    is_printed = is_console and not _DATA_NAMES.search(path)
    return "lines" if is_printed or _LOG_WORDS.search(path) else "text"


def is_store(path: str, head: bytes) -> bool:
    return bool(_STORE_HEADS.match(head) or _STORE_NAMES.search(path))


def is_temporary(path: str) -> bool:
    """Returns whether the name says that the file is renamed once it is whole."""
    return bool(_TEMPORARY_NAMES.search(path))


def final_name(path: str) -> str:
    """Returns the name that a temporary file is likely to get."""
    return _TEMPORARY_NAMES.sub("", path)


def is_download(path: str) -> bool:
    return path.endswith((".incomplete", ".crdownload"))


def is_named_as_rows(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv", ".jsonl", ".ndjson", ".txt"))


def is_output(path: str, patterns: Iterable[str]) -> bool:
    """Output, such as a frame, is whole without the files that come after it."""
    return bool(_MEDIA_NAMES.search(path)) or any(fnmatchcase(path, each) for each in patterns)


def _is_open_json(head: bytes, tail: bytes) -> bool:
    """A log may begin with its settings as JSON, but then it has lines of other kinds."""
    whole_lines = re.split(rb"[\r\n]+", tail)[1:-1]
    return bool(_JSON_DOCUMENT.match(head)) and all(map(_INSIDE_JSON.fullmatch, whole_lines))
