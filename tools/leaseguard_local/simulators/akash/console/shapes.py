"""Records as Console writes them: the chain's, with less in them."""

from http import HTTPStatus

from leaseguard_local.simulators.akash.amounts import ONE
from leaseguard_local.simulators.akash.deployments import Deployment, Lease
from leaseguard_local.simulators.akash.queries import shapes
from leaseguard_local.simulators.akash.queries.shapes import Json
from leaseguard_local.simulators.server import Response

_BID_COLLATERAL = 500_000 * ONE
_ERROR_CODES = {400: "bad_request", 401: "unauthorized", 402: "payment_required", 404: "not_found"}


class ConsoleError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        body = {
            "error": HTTPStatus(status).phrase.replace(" ", "") + "Error",
            "message": message,
            "code": code or _ERROR_CODES[status],
            "type": "server_error" if status >= 500 else "client_error",
        }
        self.response = Response(status, body)


def deployment_entry(deployment: Deployment, leases: list[Json]) -> Json:
    entry = shapes.deployment_entry(deployment)
    del entry["groups"], entry["deployment"]["reclamation"]
    return entry | {"leases": leases}


def bare_lease(deployment: Deployment, lease: Lease) -> Json:
    entry: Json = shapes.lease_entry(deployment, lease)["lease"]
    del entry["reclamation"]
    return entry


def running_status(deployment: Deployment) -> Json:
    counters = ("available", "total", "observed_generation", "replicas")
    replicas = ("updated_replicas", "ready_replicas", "available_replicas")
    service = {"name": "app", "uris": [f"{deployment.dseq}.ingress.provider.example"]}
    service_status = service | dict.fromkeys(counters + replicas, 1)
    return {"forwarded_ports": {}, "ips": {}, "services": {"app": service_status}}


def bid_entry(deployment: Deployment, bid: Lease) -> Json:
    collateral = shapes.decimal_coin("uakt", _BID_COLLATERAL)
    height = str(bid.created_at)
    order = f"{deployment.owner}/{deployment.dseq}/{bid.gseq}/{bid.oseq}"
    return {
        "bid": {
            "id": shapes.lease_id(deployment, bid),
            "state": bid.state,
            "price": shapes.decimal_coin(deployment.denom, bid.rate),
            "created_at": height,
            "resources_offer": [
                {"resources": shapes.resources(unit), "count": unit.count}
                for unit in deployment.units
            ],
        },
        "escrow_account": {  # This is the provider's escrow, not the deployment's.
            "id": {"scope": "bid", "xid": f"{order}/{bid.provider}"},
            "state": {
                "owner": bid.provider,
                "state": "open",
                "transferred": [shapes.decimal_coin("uakt", 0)],
                "settled_at": height,
                "funds": [collateral],
                "deposits": [
                    {
                        "owner": bid.provider,
                        "height": height,
                        "source": "balance",
                        "balance": collateral,
                    }
                ],
            },
        },
    }
