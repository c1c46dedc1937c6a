"""A tunnel is the only way to a service on the host, and is judged like any other name."""

import http.server
import ssl

import pytest

from lab.box import Box
from lab.listener import spawn

REAL = "real-tunnel-0123456789"

ON_THE_HOST = pytest.mark.not_on("cluster", reason="a gateway has another loopback")


class Service(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"served\n")
        if self.path == "/open":
            self.rfile.read(1)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(stockade):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.seen, server.port = [], server.server_address[1]
        server.url = f"http://model.tunnel.internal:{server.port}"
        spawn(server.serve_forever, 0.05)
        yield server
        server.shutdown()
    stockade("tunnel", "delete", "model")


@pytest.fixture(scope="module")
def module_box(stockade, tmp_path_factory):
    rules = "rules: [{allow: model.tunnel.internal, http: [deny: GET /admin, allow: GET /**]}, allow: '*']"
    (policy := tmp_path_factory.mktemp("tunnels") / "policy.yaml").write_text(rules)
    with Box(stockade, "--policy", policy, "--secret", "TOKEN@model.tunnel.internal", env={"TOKEN": REAL}) as box:
        yield box


@pytest.fixture
def box(module_box, internet):
    module_box.forget()
    return module_box


@ON_THE_HOST
def test_a_service_on_the_host_is_reached_only_while_it_has_a_tunnel(stockade, box, service, internet):
    assert box.curl(f"{service.url}/before").returncode == 6
    assert stockade.ok("tunnel", "add", "Model", f"localhost:{service.port}") == service.url[7:] + "\n"
    assert [each["service"] for each in stockade.json("tunnel", "list")] == [f"localhost:{service.port}"]
    with box.popen("curl", "-sSN", f"{service.url}/open") as download:
        assert download.stdout.readline() == "served\n"
        stockade.ok("tunnel", "delete", "model")
        assert download.wait(30) != 0

    assert (service.seen, internet.resolver.names) == ([("/open", None)], set())
    changes = [(each["action"], each["actor"]) for each in stockade.audit() if "tunnel." in each.get("action", "")]
    assert changes[-2:] == [("tunnel.add", "root"), ("tunnel.delete", "root")]


@ON_THE_HOST
def test_http_rules_apply_and_no_other_port_or_wildcard_leads_there(stockade, box, service):
    stockade.ok("tunnel", "add", "model", f"127.0.0.1:{service.port}")
    stockade.ok("tunnel", "add", "unlisted", f"127.0.0.1:{service.port}")
    try:
        assert box.curl(f"{service.url}/models").stdout == "served\n"
        assert "http-rule" in box.curl(f"{service.url}/admin").stdout
        assert "address-guard" in box.curl("http://model.tunnel.internal:22/").stdout
        assert box.curl(f"http://unlisted.tunnel.internal:{service.port}/").returncode == 6
    finally:
        stockade.ok("tunnel", "delete", "unlisted")

    assert service.seen == [("/models", None)]
    assert [each["status"] for each in box.records(kind="http", verdict="allow", host="model.tunnel.internal")] == [200]


@pytest.mark.parametrize("options", [[], ["--allow-credentials"]])
@ON_THE_HOST
def test_a_credential_goes_over_plain_http_only_if_the_tunnel_says_so(stockade, box, service, options):
    stockade.ok("tunnel", "add", "model", f"127.0.0.1:{service.port}", *options)

    box.curl(f'-H "Authorization: Bearer $TOKEN" {service.url}/')

    assert service.seen == ([("/", f"Bearer {REAL}")] if options else [])
    assert box.denials() == (set() if options else {("insecure-credential", "model.tunnel.internal")})


@pytest.mark.parametrize(("certified", "arrives"), [("localhost", True), ("www.example.com", False)])
@ON_THE_HOST
def test_over_tls_the_service_is_verified_under_its_own_name(stockade, box, service, internet, certified, arrives):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*internet.issue(certified))
    service.finish_request = lambda sock, peer: Service(context.wrap_socket(sock, server_side=True), peer, service)
    service.handle_error = lambda *_: None
    stockade.ok("tunnel", "add", "model", f"localhost:{service.port}")

    box.curl(f'-H "Authorization: Bearer $TOKEN" {service.url.replace("http", "https")}/')

    assert service.seen == [("/", f"Bearer {REAL}")] * arrives


@ON_THE_HOST
def test_any_bytes_pass_under_a_tcp_rule(stockade, service, tmp_path):
    stockade.ok("tunnel", "add", "model", f"127.0.0.1:{service.port}")
    (policy := tmp_path / "policy.yaml").write_text(f"rules: [{{allow: '{service.url[7:]}', protocol: tcp}}]")
    script = f"exec 3<>/dev/tcp/model.tunnel.internal/{service.port}; printf 'GET /old\r\n\r\n' >&3; cat <&3"

    assert stockade.ok("run", "--rm", "--policy", policy, "--", "bash", "-c", script) == "served\n"


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["db", "localhost"], "HOST:PORT"),
        (["db", "http://localhost:1"], "HOST:PORT"),
        (["a b", "localhost:1"], "letters"),
    ],
)
def test_a_tunnel_that_cannot_work_is_refused_with_its_fix(stockade, arguments, fix):
    result = stockade("tunnel", "add", *arguments)

    assert (result.returncode, fix in result.stderr, stockade.json("tunnel", "list")) == (1, True, [])
