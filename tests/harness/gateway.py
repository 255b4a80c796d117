"""The world's API on loopback, under a path as on the local stack."""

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
        return Response(answer["statusCode"], answer["body"].encode(), answer["headers"])
