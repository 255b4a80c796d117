"""Where the `leaseguard` command starts."""

import gc
import sys


def main() -> None:
    gc.set_threshold(100_000)  # Imports and long lists make many objects, and few cycles.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # This is httpx's own command.
    from leaseguard_cli.main import app

    try:
        app(prog_name="leaseguard")
    finally:
        gc.freeze()  # The exit then need not search them all for cycles.


if __name__ == "__main__":
    main()
