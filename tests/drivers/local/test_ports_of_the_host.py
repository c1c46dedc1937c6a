"""What bounds `--host-port`, and that it and an added port outlast the server."""

from urllib.parse import urlsplit

import pytest
from boundary.test_host_ports import SERVED, TALK, service

from lab.box import Box
from lab.visitor import PORT, SERVING, visit
from lab.waiting import eventually
from stockade.net import listening

pytestmark = pytest.mark.slow


def test_a_host_port_obeys_halt_and_the_ceiling_and_both_kinds_outlast_a_restart(fresh_stockade, tmp_path):
    install, ceiling = fresh_stockade(), tmp_path / "ceiling.yaml"
    with service() as port, Box(install, "--host-port", port, "--", *SERVING["command"]) as box:

        def is_reached():
            if box.curl(f"--http0.9 -m 5 http://localhost:{port}/").stdout.startswith("Stockade denied"):
                return False
            return box.python(TALK, f"localhost:{port}") == [SERVED]

        url = install.ok("sandbox", "port", box.name, PORT).strip()
        install.ok("server", "stop", "--force")
        assert is_reached()
        eventually(lambda: visit(url)[0] == 200)
        install.ok("halt")
        assert not is_reached()
        install.ok("resume")
        for rule, expected in (("allow: '*.example.com'", False), (f"allow: 'localhost:{port}', protocol: tcp", True)):
            ceiling.write_text(f"rules: [{{{rule}}}]")
            install.ok("policy", "ceiling", ceiling)
            assert is_reached() is expected
        assert box.denials() == {("halted", "localhost"), ("no-rule", "localhost")}


def test_stockades_own_ports_are_refused_and_allow_points_to_the_option(stockade):
    with Box(stockade) as box:
        proxy = urlsplit(stockade.ok("sandbox", "proxy-url", box.name).strip()).port
        console = urlsplit(stockade.json("console")["url"]).port
        for port in (proxy, console):
            assert "Stockade's own" in stockade("sandbox", "create", "--host-port", port).stderr
        for place in ("localhost:5432", "127.0.0.1:5432", "[::1]:5432"):
            assert "--host-port 5432" in stockade("sandbox", "create", "--allow", place).stderr
        assert "--host-port 5432" in stockade("sandbox", "update", "--allow", "localhost:5432", box.name).stderr
        stockade.ok("sandbox", "update", "--allow", "db.example.com:5432", box.name)


def test_a_later_listener_of_the_server_never_takes_a_port_that_a_sandbox_reaches(monkeypatch):
    monkeypatch.setattr(listening, "own_ports", ports := listening.OwnPorts())
    with listening.listen("127.0.0.1", 0) as first:
        taken = first.getsockname()[1]
        assert taken not in ports.lend([taken, *(port for port in range(1024, 65536) if port % 8 != 1)])
    for _ in range(5):
        with listening.listen("127.0.0.1", 0) as later:
            assert not ports.is_lent(later.getsockname()[1])
