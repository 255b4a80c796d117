"""The farm's own way to start a pod. The guard needs no part in it but `env`."""

import os

import httpx

GPU = "NVIDIA GeForce RTX 4090"


def create_pod(name: str, env: dict[str, str]) -> str:
    endpoint = os.environ.get("RUNPOD_ENDPOINT", "https://api.runpod.io/v2")
    pod = {"name": name, "image": os.environ["RENDER_IMAGE"], "gpu": {"id": GPU, "count": 1}}
    answer = httpx.post(
        f"{endpoint}/pods",
        json=pod | {"env": env},
        headers={"Authorization": f"Bearer {os.environ['RUNPOD_KEY']}"},
        timeout=60,
    )
    return str(answer.raise_for_status().json()["id"])
