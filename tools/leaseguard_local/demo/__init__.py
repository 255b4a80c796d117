"""The incidents that leaseguard exists for, played on the local stack in real time."""
