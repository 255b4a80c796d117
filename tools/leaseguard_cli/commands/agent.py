"""`leaseguard pod-agent`."""

from pathlib import Path
from typing import Annotated

import typer

from leaseguard.model.errors import BadInput
from leaseguard_cli.terminal import err
from leaseguard_pod.bundle import write_zipapp


def pod_agent(file: Annotated[Path, typer.Argument()] = Path("leaseguard-pod")) -> None:
    """Write the pod agent as one executable file, for Python 3.8 and later."""
    try:
        write_zipapp(file)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}; give a file in a folder that exists") from None
    err.print(f"Wrote {file}. Copy it into your image, and make it the entrypoint.")
