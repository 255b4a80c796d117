"""One module for each provider. Each defines a `HOST`, and the agent lists the folder for them."""

import importlib
import pkgutil
from dataclasses import dataclass
from typing import Callable, List, Mapping, Optional, Protocol

from leaseguard_pod.limits import Pod
from leaseguard_pod.protocol import Ending
from leaseguard_pod.support.web import Access


class PodApi(Protocol):
    """The calls that a pod may make about itself."""

    def read(self) -> Pod: ...

    def unlock(self) -> None: ...

    def end(self, ending: Ending) -> Ending:
        """Returns the ending that the provider accepted. A stop must never erase a disk."""


@dataclass(frozen=True)
class OwnKey:
    """The provider gives each pod a key, with which the agent can keep a deadline."""

    endpoint_variable: str
    key_variable: str
    connect: Callable[[Access, str], PodApi]


@dataclass(frozen=True)
class Host:
    title: str
    id_variable: str  # The provider puts the rental's id in this variable.
    own_key: Optional[OwnKey]
    may_be_kubernetes: bool  # Host names then tell members apart, and volumes are counted.
    also_sets: Optional[str] = None  # Others use `id_variable` too, and only this host sets this.

    def is_in(self, environ: Mapping[str, str]) -> bool:
        return all(environ.get(name) for name in (self.id_variable, self.also_sets) if name)


def all_hosts() -> List[Host]:
    """Hosts where the agent keeps a deadline come first, so a stray variable cannot turn it off."""
    names = (module.name for module in pkgutil.iter_modules(__path__))
    hosts: List[Host] = [importlib.import_module(f"{__name__}.{name}").HOST for name in names]
    return sorted(hosts, key=lambda host: host.own_key is None)
