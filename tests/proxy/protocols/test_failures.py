"""An origin's failure is told apart from a denial, in the response and in the record."""

import pytest

import lab
from stockade.model import limits


def verdicts(box):
    records = [each for each in box.records(kind="http") if "detail" in each]
    assert all(each["detail"].startswith(each["facts"]["failure"]) for each in records)
    return [(each["verdict"], each["status"], each["facts"]["failure"]) for each in records]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("https://www.example.com:9/", "origin-down"),
        (f"--resolve missing.example.com:443:{lab.ORIGIN_V4} https://missing.example.com/", "origin-unresolved"),
    ],
)
def test_an_origin_that_is_not_there_is_no_denial(box, arguments, code):
    result = box.curl(f"-i {arguments}")

    assert f"Stockade-Error: {code}" in result.stdout
    assert "denied" not in result.stdout + result.stderr
    assert verdicts(box) == [("allow", 502, code)]


def test_a_name_that_does_not_exist_is_recorded_as_that(box):
    assert box.curl("https://missing.example.com/").returncode == 6
    assert box.denials() == set()
    assert "origin-unresolved: missing.example.com has no address" in [each.get("detail") for each in box.records()]


def test_a_bad_certificate_is_named(box):
    reply = box.curl("-i https://expired.example.com/").stdout

    assert ("Stockade-Error: origin-tls" in reply, "certificate has expired" in reply) == (True, True)
    assert [(each["reason"], each["status"]) for each in box.records(kind="http")] == [("origin-tls", 502)]


@pytest.mark.slow
def test_an_origin_that_never_shakes_hands_is_a_time_out(box, internet):
    internet.listen(9400, lambda sock: (sock.recv(65536), sock.recv(1)))

    reply = box.curl("-i https://www.example.com:9400/").stdout

    assert f"in {limits.DIAL_SECONDS:g} seconds" in reply
    assert verdicts(box) == [("allow", 504, "origin-timeout")]


def test_a_client_that_gives_up_on_a_silent_origin_leaves_a_record_of_that(box, internet):
    internet.route("/silent", lambda _, sock: sock.recv(1) and False)

    assert box.sh("curl -sS --max-time 1.5 https://www.example.com/silent").returncode == 28
    assert box.records(kind="connect", path="/silent")[0]["detail"].startswith("origin-timeout")


def test_an_origin_that_hangs_up_without_an_answer_is_named(box, internet):
    internet.route("/rude", lambda *_: False)

    assert "Stockade-Error: origin-broke-off" in box.curl("-i -d a https://www.example.com/rude").stdout
    assert len(internet.requests) == 1


@pytest.mark.parametrize("url", ["https://www.example.com/", "http://www.example.com/"])
def test_a_tool_with_a_proxy_setting_of_its_own_is_told_to_drop_it(box, internet, url):
    result = box.sh(
        f"HTTPS_PROXY=http://proxy.example.com:3128 http_proxy=http://proxy.example.com:3128 curl -sSf {url}"
    )

    assert (result.returncode != 0, "403" in result.stderr, internet.connections) == (True, True, [])
    assert "unset its proxy setting" in result.stderr
