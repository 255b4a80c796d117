"""One function in its own process, as on Lambda. It reads commands and writes results by line.

With no handler named, it is the baseline: it repeats an invocation's reads and parses their JSON.
"""

import io
import json
import runpy
import sys
import threading
import time
from contextlib import redirect_stdout
from datetime import UTC

sys.modules["awscrt"] = None  # The layer lacks it, so botocore must not load it here.

import botocore.auth  # noqa: E402
import httpx  # noqa: E402

from leaseguard.services import aws  # noqa: E402


class Recorder:
    def __init__(self):
        self.aws, self.http = [], []
        self.on_call = lambda operation: None
        aws.session().register("before-parameter-build", self._note_call)
        send = httpx.HTTPTransport.handle_request

        def note_request(transport, request):
            self.http.append((request.method, str(request.url), dict(request.headers)))
            self.on_call("provider")
            return send(transport, request)

        httpx.HTTPTransport.handle_request = note_request

    def _note_call(self, params, model, **_):
        reads = model.name in ("GetItem", "BatchGetItem", "Query")
        self.aws.append((model.service_model.service_name, model.name, reads and dict(params)))
        self.on_call(model.name)


class RunningClock:
    """Moves both clocks as they would move on Lambda, so that a function's time budgets apply."""

    def __init__(self, traveller, slowdown, seconds):
        self._traveller, self._slowdown, self._seconds = traveller, slowdown, seconds
        self._now, self._cpu = time.monotonic(), time.process_time()
        self._lock = threading.Lock()

    def monotonic(self):
        return self._now

    def charge(self, operation):
        with self._lock:
            used, self._cpu = time.process_time() - self._cpu, time.process_time()
            passed = used * self._slowdown + self._seconds.get(operation, self._seconds["other"])
            self._now += passed
            self._traveller.shift(passed)


def plain_reader():
    from leaseguard.store.packing import unpack

    table, client = aws.client("dynamodb"), httpx.Client(trust_env=False)
    reads = {"GetItem": table.get_item, "BatchGetItem": table.batch_get_item, "Query": table.query}

    def read(calls, _context):
        parsed = [client.get(url, headers=h).json() for m, url, h in calls["http"] if m == "GET"]
        for _, operation, parameters in calls["aws"]:
            if operation in reads:
                answer = reads[operation](**parameters)
                items = [answer["Item"]] if "Item" in answer else answer.get("Items", [])
                items += [item for batch in answer.get("Responses", {}).values() for item in batch]
                stored = (item["data"] for item in items)
                parsed += [json.loads(data.get("S") or unpack(data["B"])) for data in stored]
        return len(parsed)

    return read


def main(handler_file=None):
    # Otherwise time_machine imports it, which inflates the measured memory.
    sys.modules["pytest"] = None
    import time_machine

    def real_now():  # MiniStack checks the date of a signature.
        now = time_machine.escape_hatch.datetime.datetime.now(UTC)
        return now.replace(tzinfo=None)

    botocore.auth.get_current_datetime = real_now
    results, recorder = sys.stdout, Recorder()
    with redirect_stdout(io.StringIO()) as log:
        handler = runpy.run_path(handler_file)["handler"] if handler_file else plain_reader()
        for line in sys.stdin:
            order, logged = json.loads(line), log.tell()
            recorder.aws, recorder.http = [], []
            with time_machine.travel(order["now"], tick=False) as traveller:
                if order.get("pace"):
                    clock = RunningClock(traveller, **order["pace"])
                    recorder.on_call, time.monotonic = clock.charge, clock.monotonic
                start = time.process_time()
                answer = handler(order["event"], None)
                cpu = time.process_time() - start
            result = {"answer": answer, "cpu": cpu, "log_bytes": log.tell() - logged}
            result |= {"aws": recorder.aws, "http": recorder.http}
            print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
