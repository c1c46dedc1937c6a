"""Rules, injection, audit and streaming are the same in each pairing of HTTP/1.1 and HTTP/2."""

import hashlib
import json


def test_a_request_is_injected_and_recorded_and_its_denied_twin_never_arrives(box, node, pairing, real):
    assert box.ok(f"{pairing}/user?a=b -w ' %{{http_code}}'") == "ok 200"
    assert box.ok(f"{pairing}/admin/keys -o /dev/null -w '%{{http_code}}'") == "403"

    assert [(each["target"], each["headers"]["authorization"]) for each in node.seen()] == [
        ("/user?a=b", f"Bearer {real}")
    ]
    records = [
        (each["path"], each["status"], each["reason"], each.get("credentials")) for each in box.records(kind="http")
    ]
    assert records == [("/user", 200, "rule", ["TOKEN"]), ("/admin/keys", 403, "http-rule", None)]


def test_bodies_arrive_whole_with_and_without_a_length(box, pairing):
    size = 3 << 20
    output = box.ok(f"""
        head -c {size} /dev/zero >/tmp/zeros
        {pairing}/upload --data-binary @/tmp/zeros; echo
        {pairing}/upload -T - </tmp/zeros; echo
        {pairing}'/zeros?mib=3' | sha256sum
        {pairing}'/zeros?mib=3&length' | sha256sum""").splitlines()

    digest = hashlib.sha256(bytes(size)).hexdigest()
    assert [json.loads(line)["sha256"] for line in output[:2]] == [digest] * 2
    assert [line.split()[0] for line in output[2:]] == [digest] * 2


def test_responses_without_a_body_and_interim_ones_pass(box, pairing):
    status = "-o /dev/null -w '%{http_code} '"
    script = f"""
        {pairing}'/status?code=204' {status}; {pairing}'/status?code=304' {status}; {pairing}'/status?code=404' {status}
        {pairing}'/zeros?mib=1&length' -I | grep -i content-length; {pairing}/hints -i | grep -c ^HTTP"""

    assert box.ok(script).lower().split() == ["204", "304", "404", "content-length:", str(1 << 20), "2"]


def test_an_event_arrives_before_the_next_is_sent_also_when_compressed(box, pairing):
    for coding in ("identity", "gzip"):
        then_release = f'(read -r line; echo "$line"; {pairing}/release >/dev/null; cat)'
        output = box.ok(f"{pairing}/events -N --compressed -H 'Accept-Encoding: {coding}' | {then_release}")

        assert output.split() == ["data:", "first", "data:", "second"]


def test_a_response_that_the_origin_cut_short_is_cut_short_and_recorded(box, pairing):
    result = box.sh(f"{pairing}/cut")

    assert (result.stdout, result.returncode in (18, 92)) == ("the start\n", True), result.stderr
    assert [each["detail"].partition(":")[0] for each in box.records(kind="connect", path="/cut")] == [
        "origin-broke-off"
    ]
