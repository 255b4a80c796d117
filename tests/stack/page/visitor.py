"""A person at the status page."""

from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1100, "height": 800}, {"width": 360, "height": 740}
STALE = "This may be out of date"


class Visitor:
    def __init__(self, page, gateway):
        self.page, self.gateway, self.world = page, gateway, gateway.world

    def signs_in(self, address="", token=None):
        self.page.goto(f"{self.gateway.api}/{address}")
        self.page.get_by_label("a token").fill(token or self.world.token)
        self.page.keyboard.press("Enter")
        return self

    def link(self, **asked):
        return self.on_gateway(self.world.call("POST", "/sign-ins", asked)["url"])

    def on_gateway(self, link):
        return link.replace(self.world.deployment.stack.api, self.gateway.api)

    def sees(self, headline):
        expect(self.page.locator("h1:visible").first).to_contain_text(headline)

    def button(self, name):
        return self.page.get_by_role("button", name=name).first

    def presses(self, name):
        self.button(name).click()

    def is_asked(self, *words):
        for each in words:
            expect(self.page.get_by_role("dialog")).to_contain_text(each)

    def agrees(self):
        self.page.wait_for_timeout(450)  # The page takes no answer faster than a person can read.
        self.page.locator("#yes").click()

    def is_told(self, words, tone="well"):
        expect(self.page.locator(f"#tray .{tone}")).to_contain_text(words)

    def waits(self, seconds):
        """Lets the world run, but not during a call, and moves the device's clock on too."""
        with self.gateway.lock:
            self.world.run(seconds)
        self.page.clock.fast_forward(seconds * 1000)

    def searches(self, text):
        self.page.get_by_role("searchbox").fill(text)
        return self.page.locator("#find .rows > li")

    def fits(self):
        return self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def tabs_to(self, name):
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if name in self.page.evaluate("document.activeElement.textContent")[:60]:
                return
        raise AssertionError(f"the keyboard does not reach {name}")

    def faintest_contrast(self):
        return self.page.evaluate(_CONTRAST)


# This is the ratio of WCAG 2, of each text against the nearest background behind it.
_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((part) => linear(part / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (each) => {
    const colour = getComputedStyle(each).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : colour;
  };
  const shown = [...document.querySelectorAll("body *")].filter((each) => each.innerText);
  return Math.min(...shown.filter((each) => each.checkVisibility()).map((each) => {
    const ratio = light(getComputedStyle(each).color) / light(behind(each));
    return Math.max(ratio, 1 / ratio);
  }));
}"""
