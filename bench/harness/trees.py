"""Synthetic trees to save, and a change of 1 % to each. `scale` 1 is about 500 MB."""

import hashlib
import itertools
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

MB = 10**6


def text_source(chance):
    """Returns a function that gives text of any length, from words with a natural frequency."""
    words = ["".join(chance.choices("etaoinshrdlucmfwyp", k=2 + n % 9)) for n in range(5000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, 5001)))
    pool = " ".join(chance.choices(words, cum_weights=weights, k=3_000_000)).encode()
    return lambda size: pool[(start := chance.randrange(len(pool) - size)) : start + size]


def add_rows(path, count, row, mode="delete"):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"pragma journal_mode = {mode}")
        db.execute("create table if not exists rows (id integer primary key, body)")
        db.executemany("insert into rows (body) values (?)", ([row()] for _ in range(count)))


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


class Training:
    """Four checkpoints of 80 MB, a database of 100 MB, and 20,000 text files of 4 kB."""

    def __init__(self, data, scale):
        self.data, self.scale, self.chance = data, scale, random.Random(1)
        self.text, self.files = text_source(self.chance), int(20_000 * scale)

    def fill(self):
        self.data.mkdir()
        for number in range(4):
            with (self.data / f"epoch-{number}.ckpt").open("wb") as file:
                file.writelines(self.chance.randbytes(MB) for _ in range(int(80 * self.scale)))
        self._add_rows(100_000)
        for number in range(self.files):
            self._write(number)

    def change(self):
        content = self.chance.randbytes(int(3.2 * MB * self.scale))
        overwrite(self.data / "epoch-2.ckpt", 7 * len(content), content)
        self._add_rows(1000)
        for number in self.chance.sample(range(self.files), self.files // 100):
            self._write(number)

    def _add_rows(self, count):
        add_rows(self.data / "runs.db", int(count * self.scale), lambda: self.text(980))

    def _write(self, number):
        path = self.data / "notes" / str(number // 200) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.text(4000))


class Studio:
    """Weights of 16 bits, images, long logs, a database with a write-ahead log, and a deep tree."""

    def __init__(self, data, scale):
        self.data, self.scale, self.chance = data, scale, random.Random(2)
        self.text, self.sources = text_source(self.chance), []

    def fill(self):
        for folder in ("model", "frames", "logs"):
            (self.data / folder).mkdir(parents=True)
        for number in range(3):
            weights = self._weights(int(70 * MB * self.scale))
            (self.data / "model" / f"shard-{number}.safetensors").write_bytes(weights)
        self._add(100)
        for number in range(int(8000 * self.scale)):
            depth = (f"package-{self.chance.randrange(6)}" for _ in range(1 + number % 5))
            self.sources.append(Path(self.data, "project", *depth, f"module-{number}.js"))
            self._write(self.sources[-1])

    def change(self):
        weights = self._weights(int(2.1 * MB * self.scale))
        overwrite(self.data / "model" / "shard-1.safetensors", 3 * len(weights), weights)
        self._add(1)
        for path in self.chance.sample(self.sources, len(self.sources) // 100):
            self._write(path)

    def _add(self, percent):
        chance, share = self.chance, percent * self.scale
        for _ in range(int(3 * share)):
            image = chance.randbytes(chance.randrange(100_000, 700_000))
            (self.data / "frames" / f"{chance.getrandbits(48):x}.jpg").write_bytes(image)
        for name in ("train", "eval", "requests"):
            with (self.data / "logs" / f"{name}.jsonl").open("a") as log:
                log.writelines(self._record() + "\n" for _ in range(int(1000 * share)))
        add_rows(self.data / "app.sqlite", int(2500 * share), self._record, "wal")

    def _record(self):
        said = self.text(120).decode()
        return json.dumps(
            {"at": self.chance.getrandbits(40), "loss": self.chance.random(), "said": said}
        )

    def _weights(self, size):
        """The byte with the exponent takes few values, as in real weights."""
        weights, exponents = (
            bytearray(self.chance.randbytes(size // 2 * 2)),
            b"\x3b\x3c\x3c\x3d\xbb\xbc\xbc\xbd",
        )
        weights[1::2] = weights[1::2].translate(exponents * 32)
        return weights

    def _write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.text(min(int(self.chance.lognormvariate(8, 1.3)), MB)))


def digest(data):
    whole = hashlib.sha256()
    for path in sorted(path for path in data.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            whole.update(bytes(path) + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
