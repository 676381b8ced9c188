"""JSON over HTTP, enough for etcd's gateway and the Kubernetes API."""

import http.client
import json
import threading
import time
from urllib.parse import urlsplit


class ApiError(Exception):
    """A refusal, or with status 0 no answer."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Client:
    def __init__(self, url, context=None, headers=None, timeout=15):
        self.url = url
        self._headers = headers or {}
        self._lock = threading.Lock()
        host = urlsplit(url).netloc
        if context:
            self._connection = http.client.HTTPSConnection(host, timeout=timeout, context=context)
        else:
            self._connection = http.client.HTTPConnection(host, timeout=timeout)

    def request(self, method, path, body=None, content_type="application/json"):
        data = None if body is None else json.dumps(body).encode()
        with self._lock:
            try:
                self._connection.request(method, path, data, {"Content-Type": content_type, **self._headers})
                response = self._connection.getresponse()
                text = response.read().decode()
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                raise ApiError(0, f"{self.url}{path}: {error}") from error
        if response.status >= 300:
            raise ApiError(response.status, f"{self.url}{path}: {response.status} {text.strip()}")
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def get(self, path):
        return self.request("GET", path)

    def find(self, path):
        """The object, or None."""
        return self._unless(404, "GET", path)

    def post(self, path, body):
        return self.request("POST", path, body)

    def create(self, path, body):
        """The new object, or None if its name is taken."""
        return self._unless(409, "POST", path, body)

    def patch(self, path, body):
        return self.request("PATCH", path, body, "application/strategic-merge-patch+json")

    def delete(self, path):
        return self._unless(404, "DELETE", path)

    def _unless(self, status, *request):
        try:
            return self.request(*request)
        except ApiError as error:
            if error.status != status:
                raise
        return None


def retry(attempt, timeout=120, pause=0.3):
    """Call `attempt` until it raises no ApiError."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return attempt()
        except ApiError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)
