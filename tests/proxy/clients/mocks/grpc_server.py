"""A gRPC server whose messages are plain bytes. Usage: ADDRESS:PORT CERTIFICATE KEY LOG"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

address, certificate, key, log = sys.argv[1:]


def note(context, method):
    token = dict(context.invocation_metadata()).get("authorization")
    with open(log, "a") as lines:
        print(json.dumps({"method": method, "authorization": token}), file=lines)
    return token


def upper(message, _context, _token):
    return message.upper()


def count(message, _context, _token):
    return (b"%d" % number for number in range(int(message)))


def join(messages, _context, _token):
    return b"+".join(messages)


def chat(messages, _context, _token):
    return (message.upper() for message in messages)


def fail(message, context, _token):
    yield from message.split()
    context.set_trailing_metadata([("hint", "look elsewhere")])
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing: 100%")


def echo(message, context, token):
    if message == b"gzip":
        context.set_compression(grpc.Compression.Gzip)
    context.send_initial_metadata([("first", token)])
    context.set_trailing_metadata([("last", token), ("last-bin", token.encode())])
    if message == b"error":
        context.abort(grpc.StatusCode.UNAUTHENTICATED, token)
    return token.encode() + b" " * 2000


def logged(kind, name, behaviour):
    return name, kind(lambda request, context: behaviour(request, context, note(context, name)))


methods = [
    logged(grpc.unary_unary_rpc_method_handler, "Upper", upper),
    logged(grpc.unary_unary_rpc_method_handler, "Forbidden", upper),
    logged(grpc.unary_unary_rpc_method_handler, "Echo", echo),
    logged(grpc.unary_stream_rpc_method_handler, "Count", count),
    logged(grpc.unary_stream_rpc_method_handler, "Fail", fail),
    logged(grpc.stream_unary_rpc_method_handler, "Join", join),
    logged(grpc.stream_stream_rpc_method_handler, "Chat", chat),
]
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("lab.Mock", dict(methods))])
server.add_secure_port(address, grpc.ssl_server_credentials([(Path(key).read_bytes(), Path(certificate).read_bytes())]))
server.start()
server.wait_for_termination()
