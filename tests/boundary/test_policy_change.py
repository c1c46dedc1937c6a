"""A new policy applies to connections that are already open (invariant 10)."""

import threading

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("transport", ["upstream", "direct"])
@pytest.mark.parametrize("reason", ["no-rule", "approval"])
def test_removing_a_rule_cuts_its_download_and_no_other(stockade, internet, tmp_path, transport, reason):
    changed = threading.Event()

    def download(_, sock):
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\nbegun\n")
        changed.wait(60)
        sock.sendall(b"ended\n")

    internet.route("/download", download)
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"rules:\n  - allow: [kept.example.com, cut.example.com]\n    transport: {transport}\n")
    with (
        Box(stockade, "--policy", policy) as box,
        box.popen("curl", "-sN", "https://kept.example.com/download") as kept,
        box.popen("curl", "-sN", "https://cut.example.com/download") as cut,
    ):
        assert kept.stdout.readline() == cut.stdout.readline() == "begun\n"
        asking = f"  - ask: cut.example.com\n    transport: {transport}\n" if reason == "approval" else ""
        policy.write_text(policy.read_text().replace(", cut.example.com", "") + asking)
        stockade.ok("sandbox", "update", box.name, "--policy", policy)
        changed.set()

        assert (kept.stdout.read(), kept.wait()) == ("ended\n", 0)
        assert (cut.stdout.read(), cut.wait() != 0) == ("", True)
        assert box.denials() == {(reason, "cut.example.com")}
