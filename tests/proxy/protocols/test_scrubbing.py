"""A secret that an origin sends back reaches the agent as its placeholder (invariant 7)."""

import base64
import gzip
import json
from urllib.parse import quote

import pytest

import lab
from lab.box import Box

ASK = 'curl -sS -H "Authorization: Bearer $TOKEN"'


def test_an_echo_is_scrubbed_however_it_is_framed_and_compressed(box, node, pairing, real):
    shapes = ["", "length", "split", "split&length", "padding=40000", "padding=40000&length"]
    queries = [f"{shape}&coding={coding}" for shape in shapes for coding in ("", "gzip")] + ["coding=deflate&split"]

    output = box.ok("\n".join(f"{pairing}'/echo?{query}' --compressed -i | grep -ao '<.*>'" for query in queries))

    assert output.splitlines() == [f"<Bearer {box.placeholder}>"] * 2 * len(queries)
    assert {each["headers"]["authorization"] for each in node.seen()} == {f"Bearer {real}"}


def test_a_trailer_is_scrubbed(box, pairing):
    assert f"x-result: Bearer {box.placeholder}" in box.ok(f"{pairing}/trailers -D -")


def test_a_large_response_keeps_its_length(box, pairing):
    assert (
        f"content-length: {12 * 40000 * 2 + len(box.placeholder) + 9}"
        in box.ok(f"{pairing}'/echo?padding=40000&length' -D - -o /dev/null").lower()
    )


def test_basic_comes_back_as_the_agent_sent_it(box, node, real):
    output = box.ok('curl -sS -u "someone:$TOKEN" "https://node.example.com:9100/echo?split"')

    assert output == f"<Basic {base64.b64encode(f'someone:{box.placeholder}'.encode()).decode()}>"
    assert base64.b64decode(node.seen()[0]["headers"]["authorization"].split()[1]) == f"someone:{real}".encode()


def test_encoded_forms_are_scrubbed_also_from_a_request_that_sent_no_credential(box, internet, real):
    body = json.dumps({"next": f"/a?key={quote(real, safe='')}", "key": real}).replace("/", "\\/").encode()
    reply = lab.response(body, 302, [("Location", f"/b?key={quote(real)}")]).replace(b"Status", real.encode())
    internet.route("/stored", lambda _, sock: sock.sendall(reply))

    head, _, text = box.curl("-i https://api.example.com/stored").stdout.partition("\n\n")

    assert json.loads(text) == {"next": f"/a?key={box.placeholder}", "key": box.placeholder}
    assert head.splitlines()[:2] == [f"HTTP/1.1 302 {box.placeholder}", f"Location: /b?key={box.placeholder}"]


def test_other_hosts_are_not_scrubbed_and_keep_their_encodings(box, internet, real):
    internet.route("/text", lambda _, sock: sock.sendall(lab.response(real.encode())))

    assert box.ok("curl -sS -H 'Accept-Encoding: br' https://www.example.com/text") == real
    assert internet.requests[0].header("Accept-Encoding") == "br"


def test_only_readable_encodings_are_asked_for_and_others_do_not_pass(box, node):
    url = "https://node.example.com:9100/echo"
    box.ok(f"{ASK} -H 'Accept-Encoding: br, gzip;q=0.5, zstd' {url}; {ASK} -H 'Accept-Encoding: br' {url}")
    box.ok(f"{ASK} -H 'Accept-Encoding: gzip' -r 20-30 {url}")
    unasked = box.ok(f"{ASK} -i '{url}?coding=compress'")

    assert [each["headers"]["accept-encoding"] for each in node.seen()[:3]] == ["gzip;q=0.5", "identity", "identity"]
    assert unasked.startswith("HTTP/2 502")
    assert "stockade-error: unscrubbable" in unasked


def test_a_small_compressed_response_with_no_secret_is_passed_byte_for_byte(box):
    assert box.sh("curl -sS https://api.example.com/gzip", text=False).stdout == gzip.compress(lab.GZIP_TEXT, mtime=0)


def test_the_start_of_a_secret_is_not_released_when_the_origin_breaks_off(box, internet, real):
    start = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nkey: " + real[:-1].encode()
    internet.route("/half", lambda _, sock: sock.sendall(start))

    result = box.curl("https://api.example.com/half")

    assert (result.stdout, result.returncode) == ("key: ", 18)


def test_a_value_stays_scrubbed_after_it_is_rotated_and_deleted(stockade, internet, tmp_path):
    old, new = "old-value-0123456789", "new-value-9876543210"
    store = ["credential", "set", "rotating", "--env", "KEY", "--host", "api.example.com"]
    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [rotating]}]")
    internet.route("/history", lambda _, sock: sock.sendall(lab.response(f"{old} {new}".encode())))
    stockade.ok(*store, input=old)
    with Box(stockade, "--policy", policy) as box:
        placeholder = box.ok("echo $KEY").strip()
        stockade.ok(*store, input=new)
        stockade.ok("credential", "delete", "rotating")

        assert box.ok("curl -sS https://api.example.com/history") == f"{placeholder} {placeholder}"


@pytest.mark.slow
def test_former_values_stay_scrubbed_after_a_restart_and_in_later_sandboxes(fresh_stockade, internet, tmp_path):
    stockade, values = fresh_stockade(), [f"made-up-value-{number:06}" for number in range(3)]
    store = ["credential", "set", "rotating", "--env", "KEY", "--host", "api.example.com"]
    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [rotating]}]")
    internet.route("/history", lambda _, sock: sock.sendall(lab.response(" ".join(values).encode())))

    def is_scrubbed(box, placeholder):
        return box.ok("curl -sS https://api.example.com/history").split() == [placeholder] * 3

    stockade.ok(*store, input=values[0])
    stockade.ok(*store, input=values[1])
    with Box(stockade, "--policy", policy) as box:
        placeholder = box.ok("echo $KEY").strip()
        stockade.ok(*store, input=values[2])
        stockade.ok("server", "stop")
        assert is_scrubbed(box, placeholder)

        (policy := tmp_path / "without.yaml").write_text("rules: [{allow: api.example.com}]")
        stockade.ok("sandbox", "update", box.name, "--policy", policy)
        assert is_scrubbed(box, placeholder)

        stockade.ok("credential", "delete", "rotating")
        stockade.ok("server", "stop")
        assert is_scrubbed(box, placeholder)
        box.ok(f'curl -sS -H "Authorization: Bearer {placeholder}" https://api.example.com/user')
    assert internet.requests[-1].header("Authorization") == f"Bearer {placeholder}"
    assert not any(b"made-up-value" in file.read_bytes() for file in stockade.home.glob("stockade.db*"))


@pytest.mark.parametrize(("value", "warned"), [("abcde", True), ("abcdef", False)])
def test_a_value_too_short_to_scrub_is_named_in_a_warning(stockade, value, warned):
    result = stockade.sh("true", "--secret", "PIN@api.example.com", env={"PIN": value})

    assert ("PIN has under 6 characters" in result.stderr) is warned
