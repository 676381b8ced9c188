"""How k3s reads a bundle of CA certificates."""

import hashlib
import re
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes


def load(text):
    """One by one, as the emulated guest's cryptography is too old to read a bundle."""
    return [
        x509.load_pem_x509_certificate(each.encode())
        for each in re.findall("(?s)-----BEGIN.*?END CERTIFICATE-----", text)
    ]


def ca_hash(text):
    """What a token pins."""
    first, *rest = load(text)
    root = rest and root_of(first, rest, rest)
    return root.fingerprint(hashes.SHA256()).hex() if root else hashlib.sha256(text.encode()).hexdigest()


def why_not_successor(old, new):
    first, *rest = load(new)
    if not rest:
        return (
            "new CA bundle contains only a single certificate but should include root or intermediate CA certificates"
        )
    return None if root_of(first, load(old), load(old) + rest) else "new CA cert cannot be verified using old CA chain"


def root_of(cert, roots, intermediates, depth=8):
    """As Go finds it: at each step, roots before intermediates."""
    for root in filter(_is_root, roots):
        if is_signed_by(cert, root):
            return root
    parents = (each for each in intermediates if depth and not _is_root(each) and is_signed_by(cert, each))
    return next(filter(None, (root_of(parent, roots, intermediates, depth - 1) for parent in parents)), None)


def is_signed_by(cert, issuer):
    with suppress(ValueError, InvalidSignature):
        cert.verify_directly_issued_by(issuer)
        return True
    return False


def _is_root(cert):
    values = {type(extension.value): extension.value for extension in cert.extensions}
    named = values.get(x509.AuthorityKeyIdentifier)
    return not named or named.key_identifier == values[x509.SubjectKeyIdentifier].digest
