"""Usage: CALL ENDPOINT. Prints what came of the calls, as JSON. The keys are in AWS's own variables."""

import hashlib
import io
import json
import random
import sys

import boto3
from botocore.exceptions import ClientError

KEYS = [
    "plain",
    "a b+c",
    "ünï/文.txt",
    "50%/%2f%41",
    "a=b&c?d#e",
    "~!*'()@:,$",
    "a;b",
    "a//b",
    "dir/",
    "a\\b",
    "[x]{y}",
]
call, endpoint = sys.argv[1:]


def client(service):
    return boto3.client(service, endpoint_url=endpoint, region_name="eu-west-1")


def objects():
    s3 = client("s3")
    for key in KEYS:
        s3.put_object(Bucket="bucket", Key=key, Body=key.encode(), Metadata={"note": "two  spaces"})
    return {
        "put": KEYS,
        "got": [s3.get_object(Bucket="bucket", Key=key)["Body"].read().decode() for key in KEYS],
        "listed": [each["Key"] for each in s3.list_objects_v2(Bucket="bucket", Prefix="a b+")["Contents"]],
    }


def large():
    s3, content = client("s3"), random.Random(0).randbytes(20 << 20)
    s3.put_object(Bucket="bucket", Key="whole", Body=content)
    s3.upload_fileobj(io.BytesIO(content), "bucket", "in parts")
    returned = s3.get_object(Bucket="bucket", Key="whole")["Body"].read()
    return [hashlib.sha256(each).hexdigest() for each in (content, returned)]


def item():
    answer = client("dynamodb").put_item(TableName="table", Item={"text": {"S": "é" * 100_000}})
    return {name: value["S"] for name, value in answer["Attributes"].items()}


def identity():
    return client("sts").get_caller_identity()["UserId"]


def dots():
    return client("s3").put_object(Bucket="bucket", Key="a/../b", Body=b"")["ETag"]


try:
    print(json.dumps(globals()[call]()))
except ClientError as error:
    print(json.dumps(error.response["Error"]))
