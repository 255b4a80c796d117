"""The status page without a browser: its views as text, and its buttons as calls."""

import html
import json
import re

from leaseguard.api.page.buttons import offers, request_of
from leaseguard.model import links
from leaseguard.model.remedy import Step


def view(world, address="?", token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    answer = world.api.get(f"/v1/page/view{address}", headers=headers)
    assert answer.is_success, answer.text
    return answer.text


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def buttons(page):
    return [json.loads(each) for each in re.findall(r"data-act='([^']*)'", page)]


def calls(button):
    """Leaves the amounts out, since the page works them out afresh."""
    return [(each["method"], each["path"], sorted(each.get("body", ()))) for each in button]


def check_offered(world, finding, remedies):
    """The first view counts the finding, and its own view has each remedy that acts."""
    assert "All is well" not in view(world)
    own = view(world, links.to_subject(*map(finding.get, ("account", "job", "rental", "kind"))))
    for remedy in remedies:
        for offer in offers([Step(**step) for step in remedy["steps"]]):
            if offer.requests:
                assert calls(offer.script) in map(calls, buttons(own))
            elif not offer.link:
                assert f"{offer.steps[0].command}Copy" in words(own)


def press(world, step):
    """Takes the step as the page does, and agrees to all. Returns False if it has no button."""
    if (request := request_of(Step(**step))) is None:
        return False
    if request.ask:
        assert world.call("GET", f"/page/question{request.ask}")["lines"]
    answer = world.api.request(request.method, f"/v1/{request.path}", json=request.body)
    if answer.status_code == 409 and answer.json()["detail"].startswith("discard: "):
        agreed = request.body | {"discard": True}
        answer = world.api.request(request.method, f"/v1/{request.path}", json=agreed)
    assert answer.is_success, answer.text
    fields = {name: value or "" for name, value in answer.json().items()}
    assert (request.follow or request.done).format(**fields)
    for _ in range(200 * bool(request.follow)):
        outcome = world.call("GET", f"/page/outcome{request.follow.format(**fields)}")
        if outcome["state"] != "busy":
            break
        world.run(5)
    assert not request.follow or outcome["state"] == "done", outcome
    return True
