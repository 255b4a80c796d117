"""The world's API on loopback, under a path as on the local stack."""

from base64 import b64decode

from leaseguard_local.simulators.server import Response, Simulator

PREFIX = "/_aws/execute-api/id/$default"


class Gateway(Simulator):
    def __init__(self, world):
        super().__init__()
        self.world = world

    @property
    def api(self):
        return self.url + PREFIX

    def answer(self, request):
        if not request.path.startswith(PREFIX):
            return Response(404)
        event = {
            "rawPath": request.path.removeprefix(PREFIX) or "/",
            "queryStringParameters": request.query or None,
            "headers": request.headers,
            "requestContext": {"http": {"method": request.method}},
            "body": request.body.decode(errors="replace"),
        }
        answer = self.world.invoke("Api", event)
        return Response(answer["statusCode"], body_of(answer), answer["headers"])


def body_of(answer):
    return b64decode(answer["body"]) if answer.get("isBase64Encoded") else answer["body"].encode()
