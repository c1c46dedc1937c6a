"""The server's variables."""

import socket

import pytest

import lab
from stockade.model.errors import InvalidInput
from stockade.server.settings import Settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("STOCKADE_EXTRA_CA", "/missing.pem"),
        ("STOCKADE_EXTRA_CA", __file__),
        ("STOCKADE_MAX_MEMORY", "lots"),
        ("STOCKADE_AUDIT_RETENTION", "90"),
        ("STOCKADE_AUDIT_RETENTION", "1.5"),
        ("STOCKADE_AUDIT_RETENTION", "0d"),
        ("STOCKADE_GATEWAY_LISTEN", "3128"),
        ("STOCKADE_GATEWAY_LISTEN", "http://127.0.0.1:3128"),
        ("STOCKADE_LISTEN", "127.0.0.1:8443"),
        ("STOCKADE_EXPORT_FILE", "/missing/audit.jsonl"),
        ("STOCKADE_EXPORT_FILE", "/dev/null"),
        ("STOCKADE_EXPORT_OTLP", "collector.example.com:4318"),
        ("STOCKADE_EXPORT_OTLP", "https://collector.example.com:port"),
        ("STOCKADE_EXPORT_OTLP", "https://collector.example.com/a b"),
        ("STOCKADE_EXPORT_OTLP_HEADERS", "Authorization=abc"),
    ],
)
def test_bad_value_is_refused_by_name(monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    with pytest.raises(InvalidInput, match=name):
        Settings.from_environment()


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("https://someone:hidden@collector.example.com", ""),
        ("https://collector.example.com/?key=hidden", ""),
        ("https://collector.example.com", "Authorization: Bearer hidden"),
        ("https://collector.example.com", "hidden"),
        ("https://collector.example.com", "Key=hidden%0D%0AOther: field"),
        ("https://collector.example.com", "Key=hidden,Content-Length=1"),
        ("http://collector.example.com", "Key=hidden"),
    ],
)
def test_collectors_secret_is_refused_unseen_unless_it_can_be_sent_safely(monkeypatch, url, headers):
    monkeypatch.setenv("STOCKADE_EXPORT_OTLP", url)
    monkeypatch.setenv("STOCKADE_EXPORT_OTLP_HEADERS", headers)
    with pytest.raises(InvalidInput, match="STOCKADE_EXPORT_OTLP_HEADERS") as refusal:
        Settings.from_environment()
    assert "hidden" not in str(refusal.value)

    monkeypatch.setenv("STOCKADE_EXPORT_OTLP", "http://localhost:4318/")
    monkeypatch.setenv("STOCKADE_EXPORT_OTLP_HEADERS", " Key = hidden==, Other=a%2Cb,")
    assert "hidden" not in repr(Settings.from_environment())


def test_private_key_beside_an_extra_root_is_left_out(monkeypatch, internet, tmp_path):
    root, key = internet.ca_file.read_text(), internet.issue("www.example.com")[1].read_text()
    (tmp_path / "both.pem").write_text(key + root, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("STOCKADE_EXTRA_CA", str(tmp_path / "both.pem"))

    roots = Settings.from_environment().roots

    assert roots.endswith(root)
    assert "PRIVATE" not in roots


def test_command_says_when_its_variables_differ_from_the_servers(stockade):
    assert stockade("sandbox", "list").stderr == ""
    assert "STOCKADE_MAX_PIDS" in stockade("sandbox", "list", env={"STOCKADE_MAX_PIDS": "50"}).stderr


@pytest.mark.slow
def test_server_that_cannot_start_says_why_and_starts_once_that_is_fixed(fresh_stockade):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        stockade = fresh_stockade(STOCKADE_GATEWAY_LISTEN=address)
        result = stockade.sh("true")

    assert (result.returncode, "STOCKADE_GATEWAY_LISTEN" in result.stderr) == (125, True)
    assert address in stockade.ok("sandbox", "proxy-url", stockade.ok("sandbox", "create").strip())


@pytest.mark.slow
def test_home_may_have_a_long_and_odd_path(tmp_path):
    with lab.Stockade(home=tmp_path / ("state, für: a?b%20#" + "x" * 120)) as stockade:
        assert stockade.sh("echo ran").stdout == "ran\n"
        assert (stockade.home / "stockade.db").exists()
