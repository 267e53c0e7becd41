"""HOST:PORT, and the proxy through which it is reached."""

import ipaddress
import re
import socket
from typing import NamedTuple
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from fedmed.protocol.errors import FedmedError

_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w-][\w.-]{0,252})):(?P<port>\d{1,5})", re.ASCII
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        return self.ip.is_loopback if self.ip else self.host == "localhost"


def parse_address(text: str) -> Address:
    if (found := _ADDRESS.fullmatch(text.strip().lower())) and 0 < int(found["port"]) < 65536:
        address = Address(found["ipv6"] or found["name"], int(found["port"]))
        if found["name"] or address.ip:
            return address
    raise FedmedError(f"{text!r} is not an address. Give HOST:PORT, such as study.example.org:9092.")


def free_loopback_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def proxy_for(address: Address) -> str | None:
    """The URL in https_proxy or HTTPS_PROXY, unless the address is loopback or no_proxy exempts it."""
    proxy = getproxies_environment().get("https")
    if not proxy or address.is_loopback or proxy_bypass_environment(str(address)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
