"""The stack's secp256k1 key. It never leaves KMS."""

import functools

from leaseguard.model.errors import RemoteError
from leaseguard.services import aws


class SigningKey:
    def __init__(self, arn: str) -> None:
        if not arn:
            fix = "deploy it again with the parameter AkashSigner=true"
            raise RemoteError(f"the stack has no signing key; {fix}", lasting=True)
        self._arn = arn

    @property
    def public_key(self) -> bytes:
        """Returns the key in compressed form, as the chain writes it."""
        point = _public_key(self._arn)[-64:]
        return bytes([2 + point[-1] % 2]) + point[:32]

    def sign(self, digest: bytes) -> tuple[int, int]:
        der = aws.client("kms").sign(
            KeyId=self._arn, Message=digest, MessageType="DIGEST", SigningAlgorithm="ECDSA_SHA_256"
        )["Signature"]
        # The DER bytes are SEQUENCE, its length, INTEGER, its length and r. Then s follows as r
        # did.
        end_of_r = 4 + der[3]
        return int.from_bytes(der[4:end_of_r]), int.from_bytes(der[end_of_r + 2 :])


@functools.cache
def _public_key(arn: str) -> bytes:
    return bytes(aws.client("kms").get_public_key(KeyId=arn)["PublicKey"])
