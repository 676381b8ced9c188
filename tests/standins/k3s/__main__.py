"""The command line: `server`, `agent`, `etcd-snapshot save`, `certificate` and `secrets-encrypt`."""

import json
import os
import signal
import socket
import sys
import time

from tests.standins.k3s import rotation
from tests.standins.k3s.agent import start_agent
from tests.standins.k3s.config import Config, Fatal, log
from tests.standins.k3s.server import Server
from tests.standins.kubernetes.process import Daemon


def parse_flags(arguments):
    """As pairs, since a flag may come again."""
    pairs = []
    for argument in arguments:
        name, equals, value = argument.lstrip("-").partition("=")
        if argument.startswith("-"):
            pairs.append((name, value if equals else "true"))
        else:
            pairs[-1] = (pairs[-1][0], argument)
    return pairs


def notify_ready():
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1\n", address.replace("@", "\0", 1))


def serve(service, config):
    # The real one shows its arguments in an annotation of its Node.
    log(f"Running with {json.dumps(config.public, sort_keys=True)}")
    notify_ready()
    while True:
        time.sleep(0.5)
        service.check()


def run_server(config):
    server = Server(config)
    try:
        if config.enabled("cluster-reset"):
            server.reset()
            return
        server.start()
        serve(server, config)
    finally:
        server.stop()


def main(arguments):
    # etcd and the apiserver are part of the real k3s process, and so end with it.
    Daemon.launcher = ("setpriv", "--pdeathsig=KILL")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    match arguments:
        case ["server", *flags]:
            run_server(Config("server", parse_flags(flags)))
        case ["agent", *flags]:
            config = Config("agent", parse_flags(flags))
            serve(start_agent(config, config.text("server"), config.token()), config)
        case ["etcd-snapshot", "save", *flags]:
            Server(Config("server")).save_snapshot(dict(parse_flags(flags)))
        case ["certificate" | "secrets-encrypt", _, *flags]:
            rotation.command(arguments[:2], dict(parse_flags(flags)))
        case _:
            raise Fatal(f"No help topic for {arguments}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except Fatal as error:
        log(error, "fatal")
        sys.exit(1)
