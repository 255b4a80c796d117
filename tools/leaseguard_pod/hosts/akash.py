"""On Akash the escrow is the deadline, so the agent makes no call to the provider."""

from leaseguard_pod.hosts import Host

HOST = Host(
    title="Akash", id_variable="AKASH_DEPLOYMENT_SEQUENCE", own_key=None, may_be_kubernetes=True
)
