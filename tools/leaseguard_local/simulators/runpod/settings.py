"""Switches that a test sets as plain attributes of the simulator."""

from leaseguard_local.simulators.runpod.resources import DEFAULT_COST, DEFAULT_GPU
from leaseguard_local.simulators.runpod.units import Money


class Settings:
    def __init__(self) -> None:
        self.organization = False
        self.has_billing_account = True
        # The limit is in dollars an hour, and is checked when the API starts a pod.
        self.spend_limit: Money | None = 80
        # The quotas are for a minute, an hour and a day.
        self.quotas: tuple[int, int, int] | None = (180, 7200, 86400)

        self.in_stock = True
        self.gpu_prices: dict[str, Money] = {
            DEFAULT_GPU: DEFAULT_COST,
            "NVIDIA RTX A2000": "0.12",
            "NVIDIA H100 80GB HBM3": "3.00",
        }
        self.boot_seconds: float = 30  # A booting pod is billed and RUNNING, but has no runtime.
        # RunPod does not document this, so the default is the harder case.
        self.lock_blocks_terminate = True

        self.history_lag_seconds: float = 3600
        self.has_audit_log = True
        self.audit_lag_seconds: float = 0  # RunPod states no lag.
        self.max_page: int | None = None
        self.too_large_above: int | None = None
        self.hidden_from_list: set[str] = set()
