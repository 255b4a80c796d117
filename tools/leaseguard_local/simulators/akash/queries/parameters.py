"""Values from a request, refused as the gateway refuses them."""

from leaseguard_local.simulators.akash.addresses import is_address
from leaseguard_local.simulators.akash.errors import INVALID_ARGUMENT, QueryFailed


def number(text: str | None) -> int:
    """An absent value reads as zero, as in protobuf."""
    if not text:
        return 0
    if not (text.isascii() and text.isdigit() and len(text) <= 20 and int(text) < 2**64):
        raise QueryFailed(INVALID_ARGUMENT, f'strconv.ParseUint: parsing "{text}": invalid syntax')
    return int(text)


def address(text: str | None) -> str:
    if text is None or not is_address(text):
        raise QueryFailed(INVALID_ARGUMENT, "invalid address: decoding bech32 failed")
    return text
