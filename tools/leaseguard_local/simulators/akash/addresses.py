"""Akash account addresses."""

import hashlib

import bech32

# The keys of these two addresses are public: see tests/vectors/tx-vectors.json.
OWNER = "akash1euhsf5uk8x3xq702axqxj0x9eug6cn3z86vxu0"
PROVIDER = "akash1qy47a3xd46rpw6dfv6q6zy7s8hhjx5ty8cq5x2"


def address_of(public_key: bytes) -> str:
    digest = hashlib.new("ripemd160", hashlib.sha256(public_key).digest()).digest()
    return bech32.bech32_encode("akash", bech32.convertbits(digest, 8, 5) or [])


def is_address(text: str) -> bool:
    return bech32.bech32_decode(text)[0] == "akash"
