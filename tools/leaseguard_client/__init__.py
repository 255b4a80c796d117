"""A client of the guard's API. Its answers are the documents in `leaseguard.model.documents`.

Every failure is a `GuardError`, whose text gives the cause and the fix as the API states them.
"""

from leaseguard.model.errors import BadInput, GuardError, NotFound, Refused, RemoteError
from leaseguard_client.client import Client
from leaseguard_client.connection import Corrupt, Denied
from leaseguard_client.polling import Unsettled

__all__ = [
    "BadInput",
    "Client",
    "Corrupt",
    "Denied",
    "GuardError",
    "NotFound",
    "Refused",
    "RemoteError",
    "Unsettled",
]
