"""The server's identity: its address, its certificates, and the centres that it admits."""

from pathlib import Path

from pydantic import field_validator

from fedmed.protocol.base import Name, Record
from fedmed.protocol.errors import FedmedError
from fedmed.protocol.stored import read_record
from fedmed.runtime.keys import parse_public_key


class Member(Record):
    name: Name
    public_key: str
    revoked: bool = False

    @field_validator("public_key")
    @classmethod
    def _is_a_key(cls, public_key: str) -> str:
        parse_public_key(public_key)
        return public_key


class Roster(Record):
    format: int = 1
    address: str
    members: tuple[Member, ...] = ()

    @property
    def centers(self) -> dict[str, str]:
        """Each admitted centre's public key, in the order in which they were added."""
        return {member.name: member.public_key for member in self.members if not member.revoked}


def roster_file(server_dir: Path) -> Path:
    return server_dir / "identity" / "roster.json"


def authority_file(server_dir: Path) -> Path:
    return server_dir / "identity" / "authority.pem"


def certificate_file(server_dir: Path) -> Path:
    return server_dir / "identity" / "server.pem"


def read_roster(server_dir: Path) -> Roster:
    if not roster_file(server_dir).is_file():
        raise FedmedError(
            f"{server_dir} is not a server's folder: it has no identity/roster.json. "
            "Use the folder named 'server' that `fedmed init` made."
        )
    return read_record(Roster, roster_file(server_dir))
