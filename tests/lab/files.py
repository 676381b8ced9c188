"""A web server for a folder, on loopback or on a LAN of the lab."""

import threading
from contextlib import nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class FileServer:
    """Serves `folder` in `namespace`, or on the test's own loopback. `requests` lists the paths asked for."""

    def __init__(self, folder, namespace=None, address="127.0.0.1", handler=None):
        self.folder = folder
        self.requests = []
        folder.mkdir(exist_ok=True)
        with namespace.entered() if namespace else nullcontext():
            self._server = ThreadingHTTPServer(
                (address, 0), handler or partial(_Handler, self.requests, directory=folder)
            )
        self.port = self._server.server_port

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def url(self, name):
        return f"http://{self._server.server_address[0]}:{self._server.server_port}/{name}"

    def add(self, name, content):
        """Publish bytes, text or a file's content, and return the URL."""
        if isinstance(content, str):
            content = content.encode()
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
        return self.url(name)


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, requests, *arguments, **options):
        self._requests = requests
        super().__init__(*arguments, **options)

    def log_request(self, *_):
        self._requests.append(self.path)

    def log_message(self, *_):
        pass
