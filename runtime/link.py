"""The server's side: starting the SuperLink, and seeing who is connected to it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedmed.runtime.address import Address, parse_address
from fedmed.runtime.child import Child
from fedmed.runtime.grid import LinkGrid
from fedmed.runtime.roster import read_roster


class Federation:
    """Every call raises FedmedError if the SuperLink has died."""

    def __init__(self, grid: LinkGrid) -> None:
        self.grid = grid
        self.node_ids = grid.list_centers()[0]

    def online(self) -> dict[str, str]:
        """The connected centres in roster order, each with a token that changes whenever it rejoins.

        A request sent under an earlier token may be lost. Changes to the roster take effect here: a
        revoked centre drops out but stays in `node_ids`, and an added one enters `node_ids`.
        """
        node_ids, tokens = self.grid.list_centers()
        self.node_ids.update(node_ids)
        return tokens

    def forget(self, message_ids: Iterable[str]) -> None:
        """Withdraw requests. They are no longer delivered, and their replies are refused."""
        self.grid.forget(message_ids)


@contextmanager
def open_federation(server_dir: Path, listen: str | None = None) -> Iterator[Federation]:
    """Run the SuperLink, by default at the roster's port on every interface, or on its loopback address."""
    address = parse_address(read_roster(server_dir).address)
    bound = parse_address(listen) if listen else _default_listen(address)
    with Child("fedmed.runtime.superlink", server_dir, str(bound)) as link:
        yield Federation(LinkGrid(link, server_dir))


def _default_listen(address: Address) -> Address:
    if address.is_loopback:
        return address
    return Address("::" if ":" in address.host else "0.0.0.0", address.port)
