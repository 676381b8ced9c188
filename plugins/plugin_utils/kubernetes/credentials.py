"""An administrator's credentials: derived from the cluster's client CA, and renewed before they expire."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ...module_utils.errors import KilnError

LIFETIME = timedelta(days=365)
RENEW_WITHIN = timedelta(days=90)
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class Credentials:
    """All in PEM."""

    server_ca: str
    cert: str
    key: str = field(repr=False)


@dataclass(frozen=True)
class Authority:
    """The CA that vouches for the API server, and the one that it takes clients' certificates from. All in PEM."""

    server_ca: str
    client_ca: str
    client_ca_key: str = field(repr=False)

    def issue(self, lifetime: timedelta = LIFETIME, group: str = "system:masters") -> Credentials:
        signer = serialization.load_pem_private_key(self.client_ca_key.encode(), None)
        if not isinstance(signer, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey):
            raise KilnError("the cluster's client CA has no ECDSA, RSA or Ed25519 key, so Kiln cannot sign with it")
        key = ec.generate_private_key(ec.SECP256R1())
        now = datetime.now(UTC)
        organisation = x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)
        certificate = (
            x509.CertificateBuilder()
            .issuer_name(_load(self.client_ca).subject)
            .subject_name(x509.Name([organisation, x509.NameAttribute(NameOID.COMMON_NAME, "kiln-admin")]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + lifetime)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
            .add_extension(key_identifier(_load(self.client_ca)), critical=False)
            .sign(signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return Credentials(self.server_ca, certificate.public_bytes(pem).decode() + self.client_ca, private.decode())

    def keep_or_renew(self, current: Credentials | None) -> Credentials:
        """`current`, for as long as it is this cluster's and far from expiry."""
        if current is None or current.server_ca != self.server_ca:
            return self.issue()
        try:
            _load(current.cert).verify_directly_issued_by(_load(self.client_ca))
        except (ValueError, InvalidSignature):
            return self.issue()
        return self.issue() if is_due(expiry(current.cert)) else current


def key_identifier(issuer: x509.Certificate) -> x509.AuthorityKeyIdentifier:
    """Tells an issuer from a namesake, such as the CA that succeeds it."""
    own = (each.value for each in issuer.extensions if isinstance(each.value, x509.SubjectKeyIdentifier))
    identifier = next(own, x509.SubjectKeyIdentifier.from_public_key(issuer.public_key()))
    return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier)


def expiry(cert: str) -> datetime | None:
    """When the first certificate in the text ends; None if there is none."""
    try:
        return _load(cert).not_valid_after_utc
    except ValueError:
        return None


def is_due(expires: datetime | None) -> bool:
    return expires is not None and expires - datetime.now(UTC) < RENEW_WITHIN


def _load(cert: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(cert.encode())
