"""SASL_SSL for a test cluster: a new certificate, two users, and the settings of both sides."""

import base64
import json
import secrets
import time

from tests.support.parts import require, run_tool
from tests.support.processes import HOST

ADMIN = "admin"  # a super user
USER = "user"  # may do nothing until it is granted ACLs, as the principal User:user

_LOGIN_MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM-SHA-256": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "SCRAM-SHA-512": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "OAUTHBEARER": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
}


def unsigned_token(user, seconds):
    """A token that an OAUTHBEARER test broker accepts for so long, and its expiry."""
    expiry = time.time() + seconds
    parts = [{"alg": "none"}, {"sub": user, "exp": expiry, "jti": secrets.token_hex(12)}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, ""]), expiry


class Security:
    def __init__(self, mechanism, folder):
        self.mechanism = mechanism
        self._login_module = _LOGIN_MODULES[mechanism]
        self._passwords = {user: secrets.token_hex(12) for user in (ADMIN, USER)}
        self._certificate = folder / "certificate.pem"
        self._keystore = folder / "keystore.pem"
        key = folder / "key.pem"
        run_tool(
            *(require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "7"),
            *("-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST},DNS:localhost"),
            *("-keyout", key, "-out", self._certificate),
        )
        self._keystore.write_text(key.read_text() + self._certificate.read_text())

    def broker_properties(self):
        login = f"{self._login_module} required"
        if self.mechanism == "PLAIN":
            login += "".join(f' user_{user}="{password}"' for user, password in self._passwords.items())
        if self.mechanism == "OAUTHBEARER":  # Kafka's default validator takes unsigned tokens
            login += f' unsecuredLoginStringClaim_sub="{ADMIN}"'
        return {
            "listener.security.protocol.map": "CLIENT:SASL_SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": self.mechanism,
            f"listener.name.client.{self.mechanism.lower()}.sasl.jaas.config": f"{login};",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._keystore,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # Brokers are anonymous to each other, on listeners that clients are never told of.
            "super.users": f"User:{ADMIN};User:ANONYMOUS",
        }

    def format_arguments(self):
        """SCRAM's users live in the cluster's metadata, so they are written when storage is formatted."""
        if not self.mechanism.startswith("SCRAM"):
            return []
        return [
            f"--add-scram={self.mechanism}=[name={user},password={password}]"
            for user, password in self._passwords.items()
        ]

    def client_properties(self, user):
        login = {"sasl.username": user, "sasl.password": self._passwords[user]}
        if self.mechanism == "OAUTHBEARER":  # librdkafka makes the token
            login = {"enable.sasl.oauthbearer.unsecure.jwt": "true"}
            login["sasl.oauthbearer.config"] = f"principal={user}"
        return {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": self.mechanism,
            **login,
            "ssl.ca.location": str(self._certificate),
        }
