"""An OIDC token endpoint on loopback, over HTTPS, whose unsigned tokens a test broker accepts."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

from tests.deploy.files import write_certificate
from tests.support.processes import HOST

BROKER_PROPERTIES = {
    "listener.name.client.oauthbearer.sasl.jaas.config": (
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="read write" '
        'unsecuredValidatorAllowableClockSkewMs="5000";'
    )
}


def _unsigned_token(subject, scopes):
    claims = {"sub": subject, "scope": scopes, "exp": int(time.time()) + 3600}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims))
    return "".join(part.decode().rstrip("=") + "." for part in parts)


@contextmanager
def token_endpoint(client_id, client_secret, folder):
    """Grants this one client the scopes that it asks for. Has `url` and `certificate`."""
    credentials = base64.b64encode(f"{client_id}:{client_secret}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            if self.headers["Authorization"] != f"Basic {credentials}":
                self.send_error(401)
                return
            scopes = form.get("scope", [""])[0].split()
            body = json.dumps({"access_token": _unsigned_token(client_id, scopes)}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    certificate, key = folder / "endpoint.crt", folder / "endpoint.key"
    write_certificate(certificate, key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield SimpleNamespace(url=f"https://{HOST}:{server.server_port}/token", certificate=certificate)
        finally:
            server.shutdown()
