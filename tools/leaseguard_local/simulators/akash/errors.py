"""The two ways a node says no: a module rejects a message, or a query fails."""

from leaseguard_local.simulators.server import Response

_DESCRIPTIONS = {
    ("sdk", 2): "tx parse error",
    ("sdk", 4): "unauthorized",
    ("sdk", 5): "insufficient funds",
    ("sdk", 7): "invalid address",
    ("sdk", 8): "invalid pubkey",
    ("sdk", 9): "unknown address",
    ("sdk", 10): "invalid coins",
    ("sdk", 11): "out of gas",
    ("sdk", 12): "memo too large",
    ("sdk", 13): "insufficient fee",
    ("sdk", 15): "no signatures supplied",
    ("sdk", 18): "invalid request",
    ("sdk", 30): "tx timeout height",
    ("sdk", 32): "incorrect account sequence",
    ("sdk", 38): "not found",
    ("authz", 2): "authorization not found",
    ("feegrant", 2): "fee limit exceeded",
    ("deployment", 3): "Deployment exists",
    ("deployment", 4): "Deployment not found",
    ("deployment", 5): "Deployment closed",
    ("deployment", 9): "Invalid: empty hash",
    ("deployment", 10): "Invalid: deployment hash",
    ("escrow", 2): "account closed",
    ("escrow", 3): "account not found",
    ("escrow", 4): "account overdrawn",
    ("escrow", 15): "unauthorized deposit scope",
    ("escrow", 16): "invalid deposit",
    ("market", 10): "lease not active",
}

UNKNOWN, INVALID_ARGUMENT, NOT_FOUND, UNIMPLEMENTED, INTERNAL = 2, 3, 5, 12, 13
_HTTP_STATUS = {INVALID_ARGUMENT: 400, NOT_FOUND: 404, UNIMPLEMENTED: 501}


class Rejected(Exception):
    """An error of a chain module, as a transaction's result reports it."""

    def __init__(self, codespace: str, code: int, log: str) -> None:
        super().__init__(log)
        self.codespace = codespace
        self.code = code
        self.log = log

    def within(self, context: str) -> "Rejected":
        return Rejected(self.codespace, self.code, f"{context}: {self.log}")


def rejected(codespace: str, code: int, context: str = "") -> Rejected:
    error = Rejected(codespace, code, _DESCRIPTIONS[codespace, code])
    return error.within(context) if context else error


class QueryFailed(Exception):
    """A gRPC status, as the REST gateway reports it."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.response = Response(
            _HTTP_STATUS.get(code, 500), {"code": code, "message": message, "details": []}
        )
