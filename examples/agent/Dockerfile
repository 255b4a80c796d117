# First write the agent beside this file: leaseguard pod-agent leaseguard-pod
FROM debian:bookworm-slim

# The agent needs Python 3.8 or later, and CA certificates to reach the guard and RunPod.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*

COPY leaseguard-pod /usr/local/bin/leaseguard-pod

ENTRYPOINT ["leaseguard-pod", "--"]

# Your workload goes here. This one keeps its state in /data, the path to name in the job.
CMD ["sh", "-c", "mkdir -p /data && while :; do date >> /data/log; sleep 10; done"]
