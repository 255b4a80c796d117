"""A guard for compute rented on Akash, RunPod and Vast.ai."""
