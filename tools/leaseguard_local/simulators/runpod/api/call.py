"""An authenticated request, as a route's handler sees it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from leaseguard_local.simulators.runpod.account import Account
from leaseguard_local.simulators.runpod.api.access import Key
from leaseguard_local.simulators.runpod.api.inputs import Body, Query
from leaseguard_local.simulators.runpod.api.problems import Problem, invalid
from leaseguard_local.simulators.runpod.settings import Settings
from leaseguard_local.simulators.server import Request

B = TypeVar("B", bound=Body)
Q = TypeVar("Q", bound=Query)


@dataclass(frozen=True)
class Call:
    request: Request
    key: Key
    id: str  # The id comes from the path, and is empty if the path has none.

    @property
    def account(self) -> Account:
        return self.key.account

    @property
    def settings(self) -> Settings:
        return self.account.settings

    def body(self, model: type[B]) -> B:
        with _validating():
            return model.model_validate_json(self.request.body)

    def query(self, model: type[Q]) -> Q:
        with _validating():
            return model.model_validate(self.request.query)


@contextmanager
def _validating() -> Iterator[None]:
    try:
        yield
    except ValidationError as failure:
        errors = failure.errors()
        if errors[0]["type"] == "json_invalid":
            raise Problem(400, "request body is not valid JSON") from failure
        lines = (".".join(["$", *map(str, e["loc"])]) + f": {e['msg']}" for e in errors)
        raise invalid(*lines) from failure
