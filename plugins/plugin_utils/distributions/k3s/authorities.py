"""New CAs for k3s, shaped as its documentation shapes them for `k3s certificate rotate-ca`.

Each is an intermediate below a new root, which the old CA signs too. So whatever trusts only the old CA, such as a node
that awaits its turn or a pod that started long ago, accepts what the new one signs.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

from ....module_utils.errors import KilnError
from ...kubernetes.credentials import key_identifier

NAMES = ("server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca")

_PREFIX = "kiln-"
_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)
_OWN = 3  # The intermediate, and its root twice.

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True)
class Chain:
    """A CA's two files. The first certificate and the first key sign."""

    certificates: str
    keys: str = field(repr=False)

    @property
    def _loaded(self) -> list[x509.Certificate]:
        return x509.load_pem_x509_certificates(self.certificates.encode())

    @property
    def is_custom(self) -> bool:
        return len(self._loaded) > 1 and not _name(self._loaded[0]).startswith(_PREFIX)

    def is_from(self, rotation: str) -> bool:
        return _name(self._loaded[0]).endswith(f"@{rotation}")

    def succeeded(self, name: str, rotation: str) -> Chain:
        """A new CA, which still trusts this one."""
        old = self._loaded[0]
        old_key = serialization.load_pem_private_key(self.keys.encode(), None)
        if not isinstance(old_key, Key):
            raise KilnError(f"{name} has no ECDSA or RSA key, so Kiln cannot sign its successor")
        root_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        stem = _PREFIX + name.replace("/", "-")
        root = _certify(f"{stem}-root@{rotation}", root_key, None, root_key)
        crossed = _certify(f"{stem}-root@{rotation}", root_key, old, old_key)
        # OpenSSL follows the first of two namesakes, which for now must lead to the old CA.
        chain = [_certify(f"{stem}@{rotation}", key, root, root_key), crossed, root, *self._loaded]
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        keys = (
            each.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain) for each in (key, root_key)
        )
        return Chain(_pem(chain), b"".join(keys).decode())

    def alone(self) -> Chain:
        """Without the CA that it succeeded."""
        first, *roots = self._loaded[:_OWN]
        return Chain(_pem([first, *sorted(roots, key=lambda root: root.issuer != root.subject)]), self.keys)


def root_pin(certificates: str) -> str:
    """For a chain that Kiln made, once it has only one root. Empty for any other."""
    if len(_blocks(certificates)) != _OWN:
        return ""
    first, root, _ = x509.load_pem_x509_certificates(certificates.encode())
    return root.fingerprint(hashes.SHA256()).hex() if _name(first).startswith(_PREFIX) else ""


def widest(bundles: list[str]) -> str | None:
    """The one that holds all the others' certificates, as one does while the CAs are being rotated."""
    longest = max(bundles, key=len)
    return longest if all(_blocks(each) <= _blocks(longest) for each in bundles) else None


def _blocks(bundle: str) -> set[str]:
    return set(filter(None, "".join(bundle.split()).split("-----ENDCERTIFICATE-----")))


def _certify(name: str, key: Key, issuer: x509.Certificate | None, signer: Key) -> x509.Certificate:
    subject, now = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]), datetime.now(UTC)
    usage = x509.KeyUsage(True, False, True, False, False, True, False, False, False)
    builder = (
        x509.CertificateBuilder(issuer.subject if issuer else subject, subject, key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
    # k3s takes a certificate that names no issuer's key for a root.
    if issuer:
        builder = builder.add_extension(key_identifier(issuer), critical=False)
    return builder.sign(signer, hashes.SHA256())


def _name(certificate: x509.Certificate) -> str:
    return "".join(str(each.value) for each in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


def _pem(certificates: list[x509.Certificate]) -> str:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates).decode()
