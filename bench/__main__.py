"""python -m bench [--quick] [--write] [NAME...]"""

import argparse
import sys
import time
import traceback

from bench import page
from bench.isolation import run_alone
from bench.report import Row, hardware, render

MEASURES = (
    "cost_at_stop",
    "wall_clock",
    "retries",
    "relaunch",
    "silent_close",
    "quiet_pass",
    "history",
    "first_pass",
    "limits",
    "import_time",
    "interfaces.stack",
    "interfaces.check",
    "interfaces.agent_start",
    "bill",
    "saving.snapshot",
    "saving.increments",
    "saving.recovery",
    "estimates",
)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that they work")
    parser.add_argument(
        "--write", action="store_true", help="put the rows in docs/internals/benchmarks.md"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MEASURES]:
        parser.error(f"no measure is called {unknown[0]}; choose from {', '.join(MEASURES)}")
    if arguments.write and arguments.quick:
        parser.error("--write records full sizes only, so it takes no --quick")
    return arguments


def main():
    arguments, rows, broken, began = parse_arguments(), [], False, time.monotonic()
    for name in arguments.names or MEASURES:
        start = time.monotonic()
        try:
            rows += run_alone(name, arguments.quick)
        except Exception as error:  # noqa: BLE001
            traceback.print_exception(error)
            rows.append(Row(name, f"did not finish: {type(error).__name__}", "", "", met=False))
            broken = True
        print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    command = " ".join(["python -m bench", *sys.argv[1:]])
    minutes = (time.monotonic() - began) / 60
    source = f"From `{command}`, in {minutes:.1f} minutes, on {hardware()}."
    print(f"{render(rows)}\n\n{source}")
    if arguments.write and not broken:
        page.write(rows, source, keep_others=bool(arguments.names))
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
