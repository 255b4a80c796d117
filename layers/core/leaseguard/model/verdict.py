"""What one of the doctor's checks found."""

from typing import Literal

from pydantic import ConfigDict, Field

from leaseguard.model.values import Value

Result = Literal["ok", "off", "warning", "failed"]


class Verdict(Value):
    model_config = ConfigDict(serialize_by_alias=True)

    subject: str
    result: Result
    detail: str
    # `doctor --json` prints this field under the alias.
    fix: str | None = Field(None, serialization_alias="cure")


def ok(subject: str, detail: str) -> Verdict:
    return Verdict(subject=subject, result="ok", detail=detail)


def off(subject: str, detail: str) -> Verdict:
    """Returns the verdict on something that the owner has not asked for, or that was not tried."""
    return Verdict(subject=subject, result="off", detail=detail)


def warning(subject: str, detail: str, fix: str) -> Verdict:
    return Verdict(subject=subject, result="warning", detail=detail, fix=fix)


def failed(subject: str, detail: str, fix: str) -> Verdict:
    return Verdict(subject=subject, result="failed", detail=detail, fix=fix)


def sentence(error: object) -> str:
    text = str(error).rstrip(".")
    return f"{text[:1].upper()}{text[1:]}." if text.partition(" ")[0].isalpha() else f"{text}."
