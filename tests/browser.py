"""Chromium, driven over a pipe by its DevTools protocol, with no network."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import threading

from support import lacking

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")
_KEY_CODES = {"Tab": (9, ""), "Enter": (13, "\r"), " ": (32, " ")}


class Tab:
    """`events` has what the browser has said unasked since the page was opened."""

    def __init__(self, process):
        self._process, self._unread, self._session, self.events = process, b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def _message(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "the browser has stopped"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        return json.loads(text)

    def call(self, method, **params):
        self._process.stdin.write(json.dumps({"id": 1, "method": method, "params": params, **self._session}).encode())
        self._process.stdin.write(b"\0")
        self._process.stdin.flush()
        while "id" not in (message := self._message()):
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def said(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not (self.said("Page.frameNavigated") and self.said("Page.loadEventFired")):
            self.events.append(self._message())

    def resize(self, width):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def press(self, key):
        code, text = _KEY_CODES[key]
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=code, text=text)
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)


@contextlib.contextmanager
def browser(profile):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or lacking("Chromium is not installed")
    options = ["--headless", "--remote-debugging-pipe", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options += [f"--user-data-dir={profile}", *(f"--disable-{name}" for name in _QUIET)]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    # The protocol's pipes are the descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        watchdog = threading.Timer(600, os.killpg, (process.pid, signal.SIGKILL))
        watchdog.start()
        try:
            yield Tab(process)
        finally:
            watchdog.cancel()
            os.killpg(process.pid, signal.SIGKILL)
