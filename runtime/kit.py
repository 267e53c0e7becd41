"""A centre's identity: its name, its key, and the server that it trusts."""

from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from pydantic import field_validator

from fedmed.protocol.base import Name, Record
from fedmed.protocol.errors import FedmedError
from fedmed.protocol.stored import read_record, write_record


class _Card(Record):
    format: int = 1
    center: Name
    address: str
    authority: str

    @field_validator("authority")
    @classmethod
    def _is_a_certificate(cls, authority: str) -> str:
        x509.load_pem_x509_certificate(authority.encode())
        return authority


@dataclass(frozen=True)
class Kit:
    folder: Path
    center: str
    address: str
    authority: str
    """The certificate, as PEM, that must have signed the server's."""

    @property
    def private_key_file(self) -> Path:
        return self.folder / "identity" / "center.key"


def kit_file(kit_dir: Path) -> Path:
    return kit_dir / "identity" / "kit.json"


def read_kit(kit_dir: Path) -> Kit:
    if not kit_file(kit_dir).is_file():
        raise FedmedError(
            f"{kit_dir} is not a centre's kit: it has no identity/kit.json. "
            "Use the folder that the coordinator handed over."
        )
    card = read_record(_Card, kit_file(kit_dir))
    return Kit(kit_dir, card.center, card.address, card.authority)


def write_kit(kit: Kit) -> None:
    write_record(kit_file(kit.folder), _Card(center=kit.center, address=kit.address, authority=kit.authority))
