"""The status page."""

from leaseguard.api import page
from leaseguard.api.router import Call, Html, Route
from leaseguard.status.overview import overview


def open_page(call: Call) -> Html:
    """The status page. It holds no figures: it asks for a token, and fetches them."""
    return Html(page.render_sign_in(), page.security_policy())


def get_page(call: Call) -> Html:
    """The status page with its figures, as one file that can be saved."""
    return Html(page.render(overview(call.guard)), page.security_policy())


ROUTES = [
    Route("GET", "/", "public", open_page),
    Route("GET", "/v1/page", "read", get_page),
]
