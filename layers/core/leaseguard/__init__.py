"""A guard for compute rented on Akash, RunPod and Vast.ai."""

import gc
import os

# Imports and passes make many objects and few cycles, so the collector would search in vain.
if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
    gc.set_threshold(30_000)
