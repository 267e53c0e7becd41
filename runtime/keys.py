"""A centre's key, which admits it to the federation and signs its replies. P-384, in OpenSSH format."""

from pathlib import Path
from typing import cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from fedmed.protocol.errors import FedmedError
from fedmed.protocol.files import write_atomically


def create_key(private_key_file: Path) -> str:
    """Write a new private key, and return its public key as one line of text."""
    key = ec.generate_private_key(ec.SECP384R1())
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    write_atomically(private_key_file, secret, private=True)
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def read_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        return cast(ec.EllipticCurvePrivateKey, serialization.load_ssh_private_key(path.read_bytes(), None))
    except OSError as error:
        raise FedmedError(f"Cannot read the key {path}: {error.strerror}. Check its owner.") from error
    except ValueError as error:
        raise FedmedError(f"The key {path} is damaged. Ask the coordinator for a new kit.") from error


def parse_public_key(public_key: str) -> ec.EllipticCurvePublicKey:
    return cast(ec.EllipticCurvePublicKey, serialization.load_ssh_public_key(public_key.encode()))


def sign(private_key_file: Path, data: bytes) -> bytes:
    return read_private_key(private_key_file).sign(data, ec.ECDSA(hashes.SHA256()))


def verify(public_key: str, data: bytes, signature: bytes) -> bool:
    try:
        parse_public_key(public_key).verify(signature, data, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True
