"""Certificate authorities, and the certificates that they sign."""

import base64
import datetime
import ipaddress
import json
import ssl
import tempfile
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


def new_key():
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    ).decode()


@dataclass(frozen=True)
class Credential:
    """A certificate and its key, as PEM text."""

    cert: str
    key: str

    def load_into(self, context):
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(f"{self.cert}\n{self.key}")
            file.flush()
            context.load_cert_chain(file.name)
        return context


@dataclass(frozen=True)
class Authority(Credential):
    @classmethod
    def create(cls, name):
        key = new_key()
        subject = _subject(name, ())
        builder = (
            _builder(subject, subject, key, days=3650)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(x509.KeyUsage(True, False, True, False, False, True, False, False, False), critical=True)
        )
        return cls(_sign(builder, key), key)

    def issue(self, name, groups=(), *, hosts=(), days=365):
        """A server's certificate if `hosts` are given, else a client's."""
        key = new_key()
        issuer = x509.load_pem_x509_certificate(self.cert.encode())
        issuer_id = issuer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        usage = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = (
            _builder(_subject(name, groups), issuer.subject, key, days)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(issuer_id), critical=False)
        )
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        chain = self.cert if self.cert.count("BEGIN CERTIFICATE") > 1 else ""
        return Credential(_sign(builder, self.key) + chain, key)


def trusting(ca_cert, credential=None):
    """A client's TLS settings."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca_cert)
    return credential.load_into(context) if credential else context


def kubeconfig(url, ca_cert, credential):
    def data(text):
        return base64.b64encode(text.encode()).decode()

    user = {"client-certificate-data": data(credential.cert), "client-key-data": data(credential.key)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": {"server": url, "certificate-authority-data": data(ca_cert)}}],
        "users": [{"name": "default", "user": user}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
    }
    return json.dumps(config)


def _subject(name, groups):
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _builder(subject, issuer, key, days):
    now = datetime.datetime.now(datetime.UTC)
    public = serialization.load_pem_private_key(key.encode(), None).public_key()
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=public,
        serial_number=x509.random_serial_number(),
        not_valid_before=(now - datetime.timedelta(hours=1)).replace(tzinfo=None),
        not_valid_after=(now + datetime.timedelta(days=days)).replace(tzinfo=None),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _sign(builder, key):
    signer = serialization.load_pem_private_key(key.encode(), None)
    certificate = builder.sign(signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    return certificate.public_bytes(serialization.Encoding.PEM).decode()
