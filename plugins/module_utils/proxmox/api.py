"""The connection to Proxmox VE's API, and its failures as one clear line each."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, urlsplit

from ansible.module_utils.basic import env_fallback, missing_required_lib

from ..errors import KilnError
from ..marks import STANDALONE

CONNECTION_OPTIONS: dict[str, dict[str, Any]] = {
    "api_url": {"type": "str", "required": True, "fallback": (env_fallback, ["PROXMOX_API_URL"])},
    "api_token": {"type": "str", "required": True, "no_log": True, "fallback": (env_fallback, ["PROXMOX_API_TOKEN"])},
    "ca_file": {"type": "path"},
    "fingerprint": {"type": "str"},
    "validate_certs": {"type": "bool", "default": True},
    "task_timeout": {"type": "int", "default": 1800},
}
OWNER_OPTION: dict[str, dict[str, Any]] = {"owner": {"type": "str", "default": STANDALONE}}
NODE_OPTIONS = {**CONNECTION_OPTIONS, **OWNER_OPTION, "node": {"type": "str", "required": True}}
DEFAULT_PORT = 8006
PARALLEL_REQUESTS = 8
PASSING_LOCKS = ("backup", "migrate", "snapshot", "snapshot-delete")  # Someone's job holds them until it ends.
UNLOCK_ADVICE = "if no task is at work on the VM, lift the lock with `qm unlock`"

_TOKEN = re.compile(r"(?:PVEAPIToken=)?(?P<user>[^\s!=]+@[^\s!=@]+)!(?P<name>[^\s!=]+)=(?P<secret>[!-~]+)")
_TIMEOUTS = (20, 120)  # To connect or send, and to hear back.
_READ_ATTEMPTS = 3
_PASSING_STATUSES = (502, 503, 504, 595, 596)
_PASSING_MESSAGES = re.compile(r"can't lock file|got lock request timeout|file change by other user")
_LOCKED = re.compile(r"VM is locked \((?P<lock>[\w-]+)\)")


class ProxmoxError(KilnError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class TransientError(ProxmoxError):
    """The request may or may not have had its effect: look again, then decide again."""


def failure(message: str, status: int = 0) -> ProxmoxError:
    passing = status in _PASSING_STATUSES or bool(_PASSING_MESSAGES.search(message))
    if locked := _LOCKED.search(message):
        passing = locked["lock"] in PASSING_LOCKS
        message = message.replace(locked[0], f"{locked[0]}; {UNLOCK_ADVICE}", 1)
    return (TransientError if passing else ProxmoxError)(message, status)


def parse_token(token: str) -> re.Match[str]:
    match = _TOKEN.fullmatch(token.strip())
    if not match:
        raise KilnError("the API token is not of the form user@realm!name=secret; join the token's id and its value")
    return match


def parse_url(url: str) -> SplitResult:
    """A bare host means port 8006. A URL means what it says, since a reverse proxy may listen on 443."""
    bare = "://" not in url
    try:
        parts = urlsplit(f"https://{url}" if bare else url)
        port = parts.port or (DEFAULT_PORT if bare else 443)
    except ValueError:
        parts, port = urlsplit(""), 0
    if parts.scheme != "https" or not parts.hostname or parts.username:
        raise KilnError(f"the API's URL must look like https://pve.example.org:{DEFAULT_PORT}")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    prefix = re.sub(r"(/api2(/json)?)?/*$", "", parts.path)
    return SplitResult("https", f"{host}:{port}", prefix, "", "")


class Api:
    """One cluster's API. Threads may share it."""

    def __init__(
        self,
        options: Mapping[str, Any],
        progress: Callable[[str], None] = lambda line: None,
        warn: Callable[[str], None] = lambda line: None,
    ) -> None:
        try:
            import proxmoxer

            from . import trust
        except ImportError as error:
            raise KilnError(missing_required_lib(str(error.name))) from error
        token = parse_token(options["api_token"])
        self.url = parse_url(options["api_url"])
        self.token_id = f"{token['user']}!{token['name']}"
        self.task_timeout: int = options["task_timeout"]
        self.progress = progress
        self.warn = warn
        self._client = proxmoxer.ProxmoxAPI(
            self.url.netloc,
            user=token["user"],
            token_name=token["name"],
            token_value=token["secret"],
            path_prefix=self.url.path.strip("/") or None,
            verify_ssl=trust.verification(options),
            timeout=_TIMEOUTS,
        )
        # proxmoxer has no public way to pin a certificate, or to read what a reply holds beside `data`.
        self._session = self._client._store["session"]
        self._session.mount("https://", trust.Adapter(options, PARALLEL_REQUESTS))
        self._session.hooks["response"].append(_take_reason_from_body)

    def get(self, path: str, **parameters: object) -> Any:
        return self._read(path, lambda: self._client(path).get(**_encoded(parameters)))

    def get_whole(self, path: str) -> dict[str, Any]:
        """A reply with the fields beside `data`."""

        def send() -> Any:
            reply = self._session.request("GET", f"{self._client._store['base_url']}/{path}")
            if not reply.ok:
                raise self._refusal("GET", path, reply.status_code, reply.reason, None)
            return reply.json()

        return dict(self._read(path, send))

    def write(self, method: str, path: str, parameters: Mapping[str, object] | None = None) -> Any:
        """Send a POST, PUT or DELETE exactly once."""
        send = getattr(self._client(path), method.lower())
        return self._attempt(method, path, lambda: send(**_encoded(parameters or {})))

    def _read(self, path: str, send: Callable[[], Any]) -> Any:
        for attempt in range(1, _READ_ATTEMPTS):
            try:
                return self._attempt("GET", path, send)
            except TransientError:
                time.sleep(0.2 * attempt)
        return self._attempt("GET", path, send)

    def _attempt(self, method: str, path: str, send: Callable[[], Any]) -> Any:
        import proxmoxer
        import requests

        from . import trust

        where = self.url.geturl()
        try:
            answer = send()
        except proxmoxer.ResourceException as error:
            raise self._refusal(method, path, error.status_code, error.content, error.errors) from None
        except requests.RequestException as error:
            if distrust := trust.explain(error, self.url):
                raise ProxmoxError(distrust) from None
            message = f"no answer from Proxmox at {where} ({trust.root_cause(error)}); check the URL and the network"
            raise TransientError(message) from None
        if isinstance(answer, dict) and isinstance(answer.get("errors"), bytes):
            raise ProxmoxError(f"{where} does not answer as Proxmox VE does; check the URL and its port")
        return answer

    def _refusal(self, method: str, path: str, status: int, reason: str, errors: object) -> ProxmoxError:
        if status == 401:
            advice = "check its secret, and that it has not expired"
            return ProxmoxError(f"Proxmox at {self.url.geturl()} refused the token {self.token_id}; {advice}", status)
        fields = errors.items() if isinstance(errors, dict) else ()
        details = "".join(f" {name}: {text.strip()}" for name, text in fields if isinstance(text, str))
        advice = f"; grant it to the token {self.token_id}" if status == 403 else ""
        return failure(f"{method} /{path}: {status} {reason.strip()}{details}{advice}", status)


def _take_reason_from_body(reply: Any, **sending: object) -> None:
    """proxmoxer reports only the status line, which holds one line of the error and which a reverse proxy replaces."""
    if not reply.ok:
        with suppress(ValueError, AttributeError):
            reply.reason = reply.json().get("message") or reply.reason


def _encoded(parameters: Mapping[str, object]) -> dict[str, object]:
    """Proxmox takes booleans only as 1 and 0."""
    return {key: int(value) if isinstance(value, bool) else value for key, value in parameters.items()}
