"""A web server on loopback that can misbehave, and that also stands in for S3's listings."""

import os
import re
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def environment(**variables):
    """Ours, without the settings that would lead to another server."""
    foreign = re.compile(r"AWS_|.*_proxy$|SSL_CERT_|CURL_CA_", re.I)
    return {
        name: value for name, value in os.environ.items() if not foreign.match(name)
    } | variables


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers))
        plan = site.usual | (site.plans.pop(0) if site.plans else {})
        body, status = plan["body"], plan.get("status", 200)
        headers = {"ETag": plan.get("etag", '"1"'), **plan.get("headers", {})}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and status == 200 and plan.get("ranges", True):
            start, end = int(asked[1]), min(int(asked[2] or len(body)) + 1, len(body))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            body, status = body[start:end], 206 if start < end else 416
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if plan.get("stall"):
            site.closing.wait()
        self.wfile.write(body[: plan.get("cut")])
        self.close_connection = "cut" in plan

    def log_message(self, *args):
        pass


def write_certificate(path):
    """A self-signed one for 127.0.0.1, with its key."""
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", path, "-out", path], capture_output=True, check=True)
    return path


class Site(ThreadingHTTPServer):
    """Answers every path as `usual` says, changed for each request by the next of `plans`."""

    def __init__(self, body, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.usual, self.plans, self.requests = {"body": body}, [], []
        self.closing = threading.Event()
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """Clients hang up when they have what they need."""

    def __exit__(self, *args):
        self.closing.set()
        self.shutdown()
        self.server_close()
