"""Headless Chromium, driven through a pipe by its DevTools protocol."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

PROGRAM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"),
    *["--no-sandbox"] * (os.geteuid() == 0),  # as root it does not start otherwise
    *("--remote-debugging-pipe", "--disable-background-networking", "--disable-component-update"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]


class Tab:
    def __init__(self, process):
        self.process, self.events, self.unread, self.session = process, [], b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self._next()):
            self.events.append(reply)
        assert "result" in reply, reply
        return reply["result"]

    def _next(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "Chromium has ended"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        self.wait_for("Page.loadEventFired")

    def wait_for(self, method, **params):
        """Takes the event, so that the next wait is for another."""
        while True:
            for event in self.events:
                if event["method"] == method and params.items() <= event["params"].items():
                    return self.events.remove(event)
            self.events.append(self._next())

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def evaluate(self, expression):
        found = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def each(self, selector, expression):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(one => {expression})"
        )

    def texts(self, selector):
        """Of the elements that are shown."""
        found = self.each(selector, "one.checkVisibility() ? one.textContent : null")
        return [text for text in found if text is not None]

    def middle(self, selector):
        """Of the first match's first line, once that is in view."""
        box = self.evaluate(
            f"{{ const one = document.querySelector({json.dumps(selector)});"
            " one.scrollIntoView({block: 'center'}); one.getClientRects()[0].toJSON() }"
        )
        return int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2)

    def click(self, selector, touch=False):
        x, y = self.middle(selector)
        if touch:
            self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
            self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
            return
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, selector, text):
        self.each(selector, "(one.focus(), one.select())")
        self.call("Input.insertText", text=text)

    def press(self, *keys):
        for key in keys:
            text = "\r" * (key == "Enter")
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)


@contextmanager
def browser(profile):
    # Chromium reads the protocol from descriptor 3 and writes it to 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command = [*shell, PROGRAM, *_FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()
