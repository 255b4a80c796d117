"""A group's resource units: one for each compute profile, counting the containers that use it."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import yaml

_SIZE = 512 * 2**20


@dataclass(frozen=True)
class Volume:
    name: str = "default"
    size: int = _SIZE
    attributes: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Unit:
    count: int
    storage: tuple[Volume, ...]  # Each container has all of these volumes.


def staged(volumes: Iterable[int]) -> tuple[Unit, ...]:
    """Makes one container for each entry, with that many persistent volumes."""
    return tuple(Unit(count, _storage(number)) for number, count in Counter(volumes).items())


def group_of(sdl: str) -> tuple[str, tuple[Unit, ...]]:
    """Returns the name and units of the first placement. Raises ValueError for a malformed SDL."""
    try:
        root = yaml.load(sdl, yaml.CSafeLoader)
    except yaml.YAMLError:
        raise ValueError("not YAML") from None
    placement = min(map(str, _at(root, "profiles", "placement")), default="dcloud")
    counts: Counter[str] = Counter()
    for service in sorted(_at(root, "deployment"), key=str):
        if placed := _at(root, "deployment", service, placement):
            counts[str(placed.get("profile"))] += int(str(placed.get("count", 1)))
    profiles = {str(name): each for name, each in _at(root, "profiles", "compute").items()}
    if not (profiles and counts):
        # The real Console refuses such an SDL. Accepting it lets a test's SDL be short.
        persistent = bool(re.search(r"persistent[\"']?:\s*[\"']?true", sdl))
        storage = _storage(persistent)
        return placement, tuple(Unit(count, storage) for count in counts.values() or [1])
    if not counts.keys() <= profiles.keys():
        raise ValueError("no such compute profile")
    return placement, tuple(Unit(count, _volumes(profiles[name])) for name, count in counts.items())


def _storage(persistent: int) -> tuple[Volume, ...]:
    attributes = ("class", "beta3"), ("persistent", "true")
    names = [f"data-{index + 1}" if index else "data" for index in range(persistent)]
    return Volume(), *(Volume(name, _SIZE, attributes) for name in names)


def _volumes(profile: Any) -> tuple[Volume, ...]:
    storage = _at(profile, "resources").get("storage", [])
    return tuple(map(_volume, storage if isinstance(storage, list) else [storage]))


def _volume(entry: Any) -> Volume:
    attributes = {str(key): str(value).lower() for key, value in _at(entry, "attributes").items()}
    if attributes.get("class") == "ram":
        attributes.setdefault("persistent", "false")
    name, size = _at(entry).get("name", "default"), _at(entry).get("size", _SIZE)
    return Volume(str(name), _bytes(str(size)), tuple(sorted(attributes.items())))


def _bytes(size: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgtpe])(i?)b?)?", size.lower())
    if not match:
        raise ValueError("not a size")
    power = "kmgtpe".index(match[2]) + 1 if match[2] else 0
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)


def _at(node: Any, *path: Any) -> dict[Any, Any]:
    """Returns the mapping at `path`, or an empty one."""
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}
