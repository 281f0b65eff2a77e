"""Drives a real Chromium over the DevTools protocol, on a pair of pipes."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

from harness.tools import installed_by
from harness.waiting import PATIENCE

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    # Its sandbox refuses root, and it opens only our own page.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    # It contacts nothing but the test's server.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-breakpad",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=MediaRouter",
]


class Chromium:
    """As a context, it ends with all of its processes."""

    def __init__(self, folder):
        self._log = folder / "chromium.log"
        command = [
            installed_by("chromium.sh"),
            *_FLAGS,
            f"--user-data-dir={folder / 'profile'}",
            "about:blank",
        ]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                # It reads descriptor 3 and writes descriptor 4.
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command],
                env={**os.environ, "HOME": str(folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
            )
        self._ids = itertools.count(1)
        self._unread = b""
        self.events = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _read(self):
        while b"\0" not in self._unread:
            pipe = self._process.stdout.fileno()
            more = select.select([pipe], [], [], PATIENCE)[0] and os.read(pipe, 1 << 20)
            assert more, f"Chromium does not answer:\n{self._log.read_text(errors='replace')}"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, session=None, /, **parameters):
        message = {"id": next(self._ids), "method": method, "params": parameters}
        message |= {"sessionId": session} if session else {}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._read()).get("id") != message["id"]:
            self.events.append(answer)
        assert "error" not in answer, f"{method}: {answer['error']}"
        return answer["result"]

    @contextmanager
    def profile(self):
        """Yields a function that opens a tab. Its tabs share their storage with no others."""
        context = self.call("Target.createBrowserContext")
        yield lambda: Tab(self, context)
        self.call("Target.disposeBrowserContext", **context)


class Tab:
    def __init__(self, browser, context):
        self._browser = browser
        target = browser.call("Target.createTarget", url="about:blank", **context)
        self._session = browser.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.resize(1920, 1080)

    def call(self, method, /, **parameters):
        return self._browser.call(method, self._session, **parameters)

    def _events(self, method):
        self.evaluate("0")
        return [
            event["params"]
            for event in self._browser.events
            if (event.get("sessionId"), event.get("method")) == (self._session, method)
        ]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.wait_for("document.readyState == 'complete' && location.protocol != 'about:'")

    def evaluate(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, script):
        deadline = time.monotonic() + PATIENCE
        while not (value := self.evaluate(script)):
            assert time.monotonic() < deadline, f"{script}\n{self.texts('body')}\n{self.errors()}"
            time.sleep(0.05)
        return value

    @staticmethod
    def _texts(selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return f"{found}.filter(e => e.checkVisibility()).map(e => e.innerText)"

    def texts(self, selector):
        """Of the elements that are shown, with single spaces."""
        return [" ".join(text.split()) for text in self.evaluate(self._texts(selector))]

    def wait_for_text(self, selector, words=""):
        self.wait_for(f"{self._texts(selector)}.some(text => text.includes({json.dumps(words)}))")

    def click(self, selector):
        box = self.evaluate(
            f"document.querySelector('{selector}').getBoundingClientRect().toJSON()"
        )
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ["mousePressed", "mouseReleased"]:
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **middle)

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def screenshot(self):
        """As a PNG file."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def requests(self):
        return [event["request"] for event in self._events("Network.requestWillBeSent")]

    def errors(self):
        """Whatever the console would show."""
        logged = [event["entry"] for event in self._events("Log.entryAdded")]
        return [
            *(entry["text"] for entry in logged if entry["level"] in {"warning", "error"}),
            *map(str, self._events("Runtime.exceptionThrown")),
            *map(str, self._events("Runtime.consoleAPICalled")),
        ]
