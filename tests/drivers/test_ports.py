from urllib.parse import urlsplit

import pytest

import lab
from lab import sdk
from lab.visitor import PORT, SERVING, visit, websocket
from lab.waiting import eventually


@pytest.fixture(scope="module")
def box(stockade):
    box = sdk.create(stockade, **{**SERVING, "ports": [PORT, 9000]})
    eventually(box.logs)
    yield box
    box.delete()


def parts(url):
    """The origin and the token."""
    return url.partition("/?")[0], url.rpartition("=")[2]


def test_the_url_works_as_it_is_and_its_token_is_taken_out_of_the_request(stockade, box):
    url = stockade.json("sandbox", "get", box.name)["ports"][0]["url"]
    status, _, seen = visit(f"{url}&page=2", body=b"x" * 1_000_000)
    assert (status, seen.splitlines()[0]) == (200, "POST /?page=2 HTTP/1.1")
    assert seen.endswith("x" * 1_000_000)
    assert parts(url)[1] not in seen


def test_only_the_ports_own_token_opens_it(box):
    (origin, token), (_, other_token) = parts(box.url(PORT)), parts(box.url(9000))
    for query in ("", "?stockade_token=", f"?stockade_token={token[:-1]}", f"?stockade_token={other_token}"):
        assert visit(f"{origin}/refused{query}")[0] == 403
    assert visit(f"{origin}/allowed", {"Stockade-Token": token})[0] == 200
    eventually(lambda: b"/allowed" in box.logs())
    assert b"/refused" not in box.logs()
    assert {each["path"] for each in box.audit(denied=True)} >= {"/refused"}


def test_the_cookie_serves_the_ports_own_pages_and_no_other_site(box):
    origin, token = parts(box.url(PORT))
    cookie = {"Cookie": "theme=dark; " + visit(box.url(PORT))[1]["Set-Cookie"].partition(";")[0]}
    status, _, seen = visit(f"{origin}/style.css", cookie | {"Origin": origin, "Sec-Fetch-Site": "same-origin"})
    assert (status, "theme=dark" in seen, token in seen) == (200, True, False)
    assert visit(origin, cookie | {"Origin": "http://other.example.com"})[0] == 403
    assert visit(origin, cookie | {"Sec-Fetch-Site": "same-site"})[0] == 403


def test_websocket_frames_flow_both_ways(box):
    with websocket(box.url(PORT)) as socket:
        for message in ("text", b"\x00\xff"):
            socket.send(message)
            assert socket.recv(30) == message


def test_no_two_ports_share_a_browser_origin(box, new_box):
    urls = box.url(PORT), box.url(9000), new_box(ports=[PORT]).url(PORT)
    assert len({urlsplit(url).netloc for url in urls}) == 3


def test_a_port_on_which_nothing_listens_says_so(box):
    status, _, text = visit(box.url(9000))
    assert (status, "nothing answers on port 9000" in text) == (502, True)


@pytest.mark.slow
def test_a_port_closes_with_its_sandbox_and_comes_back_at_the_same_url(new_box):
    box = new_box(**SERVING)
    url = box.url(PORT)
    box.stop()
    if lab.VARIANT == "cluster":  # All ports share one listener there.
        assert visit(url)[0] in (401, 403)
    else:
        with pytest.raises(OSError, match="refused"):
            visit(url)
    box.start()
    eventually(lambda: visit(url)[0] == 200)


@pytest.mark.slow
def test_a_port_is_added_to_a_running_sandbox_once_and_stays(stockade, new_box):
    box = new_box(command=SERVING["command"])
    url = stockade.ok("sandbox", "port", box.name, PORT).strip()
    eventually(lambda: visit(url)[0] == 200)
    assert visit(parts(url)[0])[0] == 403
    assert box.expose(PORT) == box.url(PORT) == url
    assert [each["detail"] for each in box.audit() if each.get("action") == "sandbox.update"] == [f"--port {PORT}"]
    assert "from 1 to 65535 but not 53" in stockade("sandbox", "port", box.name, 53).stderr
    box.stop()
    assert "sandbox start" in stockade("sandbox", "port", box.name, 9000).stderr
    box.start()
    eventually(lambda: visit(url)[0] == 200)
    assert [each["port"] for each in box.info()["ports"]] == [PORT]
