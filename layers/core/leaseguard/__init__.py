"""A guard for compute rented on Akash and RunPod."""
