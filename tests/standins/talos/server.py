"""apid: gRPC on port 50000. grpcio's TLS refuses Talos's Ed25519 certificates, so Python's own TLS stands before it."""

import asyncio
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from tests.standins.talos import network
from tests.standins.talos.wire import Message, encode

PORT = 50000
IN_MAINTENANCE = ("ApplyConfiguration", "List", "Get")


class Refusal(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = grpc.StatusCode[code]


class Server(grpc.GenericRpcHandler):
    """A handler takes the request's messages, and yields those of the reply."""

    def __init__(self, node, handlers):
        self._node = node
        self._handlers = handlers
        self._grpc = grpc.server(ThreadPoolExecutor(32), handlers=[self])

    def use(self, credential, client_ca):
        """For the connections to come."""
        context = credential.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        context.set_alpn_protocols(["h2"])
        if client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=client_ca)
        self._context = context

    def start(self, credential, client_ca):
        self.use(credential, client_ca)
        context = self._context
        context.sni_callback = lambda connection, *_: setattr(connection, "context", self._context)
        self._grpc.add_insecure_port(f"unix:{self._socket(self._node.name)}")
        self._grpc.start()
        threading.Thread(target=asyncio.run, args=(self._listen(context),), daemon=True).start()

    def stop(self):
        self._grpc.stop(0)

    def service(self, details):
        def call(requests, context):
            try:
                yield from self._answer(details.method, dict(details.invocation_metadata), requests, context)
            except Refusal as refusal:
                context.abort(refusal.code, str(refusal))
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(call)

    def _answer(self, method, metadata, requests, context):
        node = self._node
        if node.config is None and (method.rpartition("/")[2] not in IN_MAINTENANCE or method.endswith("Service/List")):
            raise Refusal("UNIMPLEMENTED", "API is not implemented in maintenance mode")
        target = metadata.get("node") or metadata.get("nodes")
        if node.config and target and target not in network.addresses():
            yield from self._forward(target, method, metadata, requests, context)
        elif method in self._handlers:
            for reply in self._handlers[method](*map(Message, requests), context=context):
                if node.config and "nodes" in metadata and method.startswith("/machine."):
                    reply = _signed(reply, target)
                yield encode(reply)
        else:
            raise Refusal("UNIMPLEMENTED", f"unknown method {method}")

    def _forward(self, target, method, metadata, requests, context):
        if not self._node.config.control_plane:
            raise Refusal("PERMISSION_DENIED", "no request forwarding")
        peer = next((peer for peer in self._node.peers() if target in peer["addresses"]), None)
        if peer is None:
            raise Refusal("UNAVAILABLE", f"dial tcp {target}:{PORT}: connect: no route to host")
        routing = [(key, target) for key in ("node", "nodes") if key in metadata]
        with grpc.insecure_channel(f"unix:{self._socket(peer['name'])}") as channel:
            replies = channel.stream_stream(method)(iter(list(requests)), metadata=routing)
            context.add_callback(replies.cancel)
            yield from replies

    def _socket(self, name):
        return self._node.site / f"{name}.sock"

    async def _listen(self, context):
        async def pump(reader, writer):
            with suppress(OSError):
                while data := await reader.read(65536):
                    writer.write(data)
                    await writer.drain()
            writer.close()

        async def relay(outer_reader, outer_writer):
            client = outer_writer.get_extra_info("peercert")
            now = time.time() - self._node.hardware["clock_lag"]
            if client and ssl.cert_time_to_seconds(client["notBefore"]) > now:
                outer_writer.close()
                return
            try:
                inner_reader, inner_writer = await asyncio.open_unix_connection(self._socket(self._node.name))
            except OSError:
                outer_writer.close()
                return
            await asyncio.gather(pump(outer_reader, inner_writer), pump(inner_reader, outer_writer))

        await (await asyncio.start_server(relay, port=PORT, ssl=context)).serve_forever()


def _signed(reply, node):
    """apid says which node a reply is from: in each item of a unary reply, and in each message of a stream."""
    return {1: {1: {1: node}} | reply[1]} if 1 in reply else {1: {1: node}} | reply
