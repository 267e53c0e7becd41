import json
import stat
import subprocess
import sys

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from fedmed.protocol.errors import FedmedError
from fedmed.runtime.address import Address, parse_address, proxy_for
from fedmed.runtime.certificates import read_credential
from fedmed.runtime.keys import create_key, sign, verify
from fedmed.runtime.kit import kit_file, read_kit
from fedmed.runtime.provision import (
    add_center,
    create_federation,
    renew_certificate,
    revoke_center,
    set_address,
)
from fedmed.runtime.roster import certificate_file, read_roster, roster_file

ADDRESS = "study.example.org:9092"


@pytest.fixture
def root(tmp_path):
    create_federation(tmp_path, ["B", "A", "广州"], ADDRESS)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_kit_signs_for_its_own_centre_alone(root):
    roster = read_roster(root / "server")
    assert list(roster.centers) == ["B", "A", "广州"]
    for name in roster.centers:
        kit = read_kit(root / "centers" / name)
        signature = sign(kit.private_key_file, b"reply")
        assert (kit.center, kit.address) == (name, ADDRESS)
        assert [c for c, key in roster.centers.items() if verify(key, b"reply", signature)] == [name]


@given(data=st.binary(), other=st.binary(min_size=1))
def test_a_signature_covers_exactly_its_data(tmp_path_factory, data, other):
    path = tmp_path_factory.mktemp("keys") / "key"
    key = create_key(path)
    assert verify(key, data, sign(path, data))
    assert not verify(key, data + other, sign(path, data))
    assert not verify(key, data, other)


def test_private_keys_are_their_owners_alone(root):
    secret = [path for path, content in contents(root).items() if b"PRIVATE KEY" in content]
    assert len(secret) == 2 + 3
    assert {stat.S_IMODE(path.stat().st_mode) for path in secret} == {0o600}


def test_keys_are_never_overwritten(root):
    before = contents(root)
    with pytest.raises(FedmedError, match="already holds keys"):
        create_federation(root, ["C"], ADDRESS)
    with pytest.raises(FedmedError, match="already holds keys"):
        add_center(root / "server", "C", root / "centers" / "A")
    with pytest.raises(FedmedError, match="already on the roster"):
        add_center(root / "server", "A", root / "new")
    with pytest.raises(FedmedError, match="more than case"):
        add_center(root / "server", "a", root / "new")
    assert contents(root) == before


@pytest.mark.parametrize(
    ("centers", "address", "message"),
    [
        (["Lyon", "LYON"], ADDRESS, "more than case"),
        (["../A"], ADDRESS, "letters, digits"),
        (["A\n"], ADDRESS, "letters, digits"),
        ([], ADDRESS, "1 to 250"),
        (["A"], "study.example.org", "HOST:PORT"),
        (["A"], "https://study.example.org:443", "HOST:PORT"),
        (["A"], "host:70000", "HOST:PORT"),
        (["A"], "0.0.0.0:9092", "No centre can connect"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, centers, address, message):
    with pytest.raises(FedmedError, match=message):
        create_federation(tmp_path, centers, address)
    assert not contents(tmp_path)


def test_a_revoked_centre_returns_in_its_place_with_a_new_key(root):
    server = root / "server"
    old_key = read_roster(server).centers["B"]
    revoke_center(server, "B")
    assert list(read_roster(server).centers) == ["A", "广州"]
    with pytest.raises(FedmedError, match="It admits: A, 广州"):
        revoke_center(server, "B")
    add_center(server, "B", root / "again")
    assert list(read_roster(server).centers) == ["B", "A", "广州"]
    assert read_roster(server).centers["B"] != old_key


def test_a_renewed_certificate_keeps_its_authority_and_names(root):
    before = read_credential(certificate_file(root / "server"))
    renew_certificate(root / "server", "192.0.2.7:443")
    after = read_credential(certificate_file(root / "server"))
    authority = x509.load_pem_x509_certificate(read_kit(root / "centers" / "A").authority.encode())
    after.certificate.verify_directly_issued_by(authority)
    assert after.key_pem != before.key_pem
    assert {str(name.value) for name in after.names} == {
        "192.0.2.7",
        "study.example.org",
        "localhost",
        "127.0.0.1",
    }


def test_set_address_takes_either_kind_of_folder(root):
    set_address(root / "server", "127.0.0.1:4000")
    set_address(root / "centers" / "A", "LocalHost:4000")
    assert read_roster(root / "server").address == "127.0.0.1:4000"
    assert read_kit(root / "centers" / "A").address == "localhost:4000"


def test_wrong_newer_and_damaged_files_are_named(root):
    server, kit = root / "server", root / "centers" / "A"
    with pytest.raises(FedmedError, match="not a server's folder"):
        read_roster(kit)
    with pytest.raises(FedmedError, match="not a centre's kit"):
        read_kit(server)
    read_kit(kit).private_key_file.write_text("cut")
    with pytest.raises(FedmedError, match=r"center\.key is damaged"):
        sign(read_kit(kit).private_key_file, b"")
    kit_file(kit).write_text(json.dumps(json.loads(kit_file(kit).read_text()) | {"format": 2}))
    with pytest.raises(FedmedError, match="newer fedmed"):
        read_kit(kit)
    roster_file(server).write_text(roster_file(server).read_text().replace("AAAA", ""))
    with pytest.raises(FedmedError, match=r"roster\.json is damaged"):
        read_roster(server)


@given(st.ip_addresses(), st.integers(1, 65535))
def test_an_address_reads_back_as_written(ip, port):
    assert parse_address(str(Address(str(ip), port))) == (str(ip), port)


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY"])
def test_the_proxy_is_for_hosts_that_are_not_exempt(monkeypatch, variable):
    monkeypatch.delenv("https_proxy", raising=False)
    monkeypatch.setenv(variable, "proxy.example.org:3128")
    monkeypatch.setenv("no_proxy", ".inside.example.org")
    assert proxy_for(parse_address(ADDRESS)) == "http://proxy.example.org:3128"
    for exempt in ("127.0.0.1:1", "localhost:1", "[::1]:1", "study.inside.example.org:1"):
        assert proxy_for(parse_address(exempt)) is None


def test_provisioning_does_not_import_flower():
    code = "import sys, fedmed.runtime.provision; sys.exit('flwr' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
