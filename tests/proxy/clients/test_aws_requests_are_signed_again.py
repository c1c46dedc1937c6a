import hashlib
import json
import subprocess
from pathlib import Path

import pytest

from lab.box import Box, mounted
from proxy.clients.mocks.aws import Aws

pytestmark = pytest.mark.slow
PROGRAM = Path(__file__).resolve().with_name("programs") / "aws_calls.py"
HOST = "aws.example.com"
KEY_ID, SECRET, SESSION = "AKIAMOCKMOCKMOCK2345", "mock/secret+" + "k" * 28, "mock/session+" + "t" * 300 + "=="
POLICY = f"""
rules:
  - allow: {HOST}
    credentials: [mock-aws]
    http:
      - deny: "* /bucket/private/**"
      - allow: "* /**"
"""


@pytest.fixture(scope="module", params=[None, SESSION], ids=["lasting-keys", "session-token"])
def session(request):
    return request.param


@pytest.fixture(scope="module")
def variables(libraries):
    return {"PYTHONPATH": str(libraries), "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="module")
def box(stockade, libraries, variables, session, tmp_path_factory):
    keys = ":".join(filter(None, [KEY_ID, SECRET, session]))
    stockade.ok("credential", "set", "mock-aws", "--aws", "--host", HOST, input=keys)
    (policy := tmp_path_factory.mktemp("aws") / "policy.yaml").write_text(POLICY)
    options = [*mounted(libraries), *mounted(PROGRAM.parent), *(f"-e{k}={v}" for k, v in variables.items())]
    with Box(stockade, "--policy", policy, *options) as box:
        box.key_id, box.secret = box.ok("echo $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY").split()
        assert box.key_id != KEY_ID
        assert box.secret != SECRET
        yield box
    stockade.ok("credential", "delete", "mock-aws")


@pytest.fixture
def aws(site, session):
    site(HOST, mock := Aws(KEY_ID, SECRET, session))
    return mock


@pytest.fixture
def outside(internet, variables, session, tmp_path):
    """The same calls with no sandbox, which show that the mock is a fair judge."""

    def outside(name, key_id, secret):
        env = {**variables, "HOME": str(tmp_path), "AWS_CA_BUNDLE": str(internet.ca_file)}
        env |= {"AWS_ACCESS_KEY_ID": key_id, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": session or ""}
        return json.loads(subprocess.check_output(["/usr/bin/python3", PROGRAM, name, f"https://{HOST}"], env=env))

    return outside


def inside(box, name):
    return json.loads(box.ok(f"python3 {PROGRAM} {name} https://{HOST}", timeout=150))


def test_s3_objects_with_awkward_keys(box, aws):
    result = inside(box, "objects")
    assert set(aws.verdicts) == {None}
    assert aws.objects == {key: key.encode() for key in result["put"]}
    assert (result["got"], result["listed"]) == (result["put"], ["a b+c"])


def test_s3_upload_of_20_mib_whole_and_in_parts(box, aws):
    sent, returned = inside(box, "large")
    assert set(aws.verdicts) == {None}
    stored = {key: hashlib.sha256(content).hexdigest() for key, content in aws.objects.items()}
    assert (stored, returned) == ({"whole": sent, "in parts": sent}, sent)


def test_json_service_with_a_signed_body(box, aws):
    assert inside(box, "item") == {"length": "100000", "caller": box.key_id}
    assert aws.verdicts == [None]


def test_query_service_echoes_the_key_id_in_vain(box, aws):
    assert inside(box, "identity") == box.key_id
    assert aws.verdicts == [None]


def test_curl_signs_too(box, aws):
    signing = '--aws-sigv4 aws:amz:eu-west-1:sts -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"'
    assert box.key_id in box.ok(f"curl {signing} -d Action=GetCallerIdentity 'https://{HOST}/a%20b/?z=1&a=%2F'")
    assert aws.verdicts == [None]


def test_s3_key_with_a_dot_segment_is_refused_under_http_rules(box, aws):
    box.forget()
    assert inside(box, "dots")["Code"] == "403"
    assert (aws.verdicts, box.denials()) == ([], {("malformed", HOST)})


def test_mock_accepts_the_real_keys_from_boto3_itself(aws, outside):
    assert outside("objects", KEY_ID, SECRET)["listed"] == ["a b+c"]
    assert outside("identity", KEY_ID, SECRET) == KEY_ID
    assert set(aws.verdicts) == {None}


def test_mock_rejects_the_placeholders(box, aws, outside):
    outside("identity", box.key_id, box.secret)
    outside("identity", KEY_ID, box.secret)
    assert aws.verdicts == ["InvalidAccessKeyId", "SignatureDoesNotMatch"]
