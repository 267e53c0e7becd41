"""The federation's own certificate authority, and the server's TLS certificate that it signs."""

import ipaddress
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedmed.protocol.errors import FedmedError
from fedmed.protocol.files import write_atomically
from fedmed.protocol.stored import DamagedFile
from fedmed.runtime.address import Address

AUTHORITY_LIFETIME = timedelta(days=20 * 365)
SERVER_LIFETIME = timedelta(days=2 * 365)
# Allows for a hospital whose clock is behind.
_BACKDATING = timedelta(days=1)
_LOOPBACK_NAMES = (x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1")))


@dataclass(frozen=True)
class Credential:
    """A certificate and its private key. They share one file, so that they are replaced together."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def names(self) -> list[x509.GeneralName]:
        return list(self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)

    def write(self, path: Path) -> None:
        write_atomically(path, self.key_pem + self.certificate_pem, private=True)


def read_credential(path: Path) -> Credential:
    try:
        pem = path.read_bytes()
        key = cast(ec.EllipticCurvePrivateKey, load_pem_private_key(pem, None))
        return Credential(key, x509.load_pem_x509_certificate(pem))
    except OSError as error:
        raise FedmedError(f"Cannot read {path}: {error.strerror}. Check its owner.") from error
    except ValueError as error:
        raise DamagedFile(path) from error


def create_authority() -> Credential:
    key = ec.generate_private_key(ec.SECP384R1())
    name = f"fedmed authority {secrets.token_hex(4)}"
    certificate = (
        _draft(name, key, AUTHORITY_LIFETIME)
        .issuer_name(_subject(name))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA384())
    )
    return Credential(key, certificate)


def certify_server(authority: Credential, address: Address, previous: Credential | None = None) -> Credential:
    """A new key, valid for the address, for loopback and for every name that the previous one had."""
    key = ec.generate_private_key(ec.SECP384R1())
    name = x509.IPAddress(address.ip) if address.ip else x509.DNSName(address.host)
    names = dict.fromkeys([name, *(previous.names if previous else _LOOPBACK_NAMES)])
    certificate = (
        _draft("fedmed server", key, SERVER_LIFETIME)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(authority.key, hashes.SHA384())
    )
    return Credential(key, certificate)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(name: str, key: ec.EllipticCurvePrivateKey, lifetime: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(now + lifetime)
    )
