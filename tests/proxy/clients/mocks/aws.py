"""A little of S3, DynamoDB and STS, behind a check of Signature Version 4 that shares no code with botocore."""

import base64
import hashlib
import hmac
import io
import json
import re
import zlib
from urllib.parse import parse_qs, quote, unquote, unquote_to_bytes

import lab

AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)")
IN_CHUNKS = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"


class Aws:
    def __init__(self, key_id, secret, session=None):
        self.key_id, self.secret, self.session = key_id, secret, session
        self.objects, self.verdicts, self._parts = {}, [], {}

    def __call__(self, request):
        key_id, scope, names, signature = AUTHORIZATION.fullmatch(request.header("Authorization")).groups()
        service = scope.split("/")[2]
        self.verdicts.append(fault := self._fault(request, key_id, scope, names.split(";"), signature))
        if fault:
            error = f"<Error><Code>{fault}</Code><Message>for {key_id}</Message></Error>"
            return lab.response((error if service == "s3" else f"<ErrorResponse>{error}</ErrorResponse>").encode(), 403)
        return {"s3": self._s3, "dynamodb": self._dynamodb, "sts": self._sts}[service](request)

    def _fault(self, request, key_id, scope, names, signature):
        if key_id != self.key_id:
            return "InvalidAccessKeyId"
        if request.header("X-Amz-Security-Token") != self.session:
            return "InvalidToken"
        if not {"host", *(name.lower() for name, _ in request.headers if name.lower()[:6] == "x-amz-")} <= {*names}:
            return "HeadersNotSigned"
        payload = request.header("X-Amz-Content-SHA256") or _sha256(request.body)
        if payload not in (_sha256(request.body), "UNSIGNED-PAYLOAD", IN_CHUNKS):
            return "XAmzContentSHA256Mismatch"
        canonical = _canonical_request(request, scope.split("/")[2], names, payload)
        to_sign = "\n".join(["AWS4-HMAC-SHA256", request.header("X-Amz-Date"), scope, _sha256(canonical.encode())])
        key = f"AWS4{self.secret}".encode()
        for step in (*scope.split("/"), to_sign):
            key = hmac.digest(key, step.encode(), "sha256")
        return None if key.hex() == signature else "SignatureDoesNotMatch"

    def _s3(self, request):
        key = unquote(request.path).removeprefix("/bucket").removeprefix("/")
        query = {name: value for name, (value,) in parse_qs(request.target.partition("?")[2], True).items()}
        if "list-type" in query:
            keys = sorted(each for each in self.objects if each.startswith(query.get("prefix", "")))
            items = "".join(f"<Contents><Key>{quote(each)}</Key></Contents>" for each in keys)
            return _xml(f"<ListBucketResult><EncodingType>url</EncodingType>{items}</ListBucketResult>")
        if "uploads" in query:
            return _xml("<InitiateMultipartUploadResult><UploadId>a+b/c=</UploadId></InitiateMultipartUploadResult>")
        if "partNumber" in query:
            self._parts[int(query["partNumber"])] = _content(request)
        elif "uploadId" in query:
            self.objects[key] = b"".join(part for _, part in sorted(self._parts.items()))
            return _xml("<CompleteMultipartUploadResult/>")
        elif request.method == "PUT":
            self.objects[key] = _content(request)
        else:
            return lab.response(self.objects[key], headers=[("x-amz-checksum-crc32", _crc32(self.objects[key]))])
        return lab.response(headers=[("ETag", '"tag"')])

    def _dynamodb(self, request):
        """Answers with the length of the text that was put, and the key id."""
        text = json.loads(request.body)["Item"]["text"]["S"]
        item = {"length": {"S": str(len(text))}, "caller": {"S": self.key_id}}
        body = json.dumps({"Attributes": item}).encode()
        return lab.response(body, headers=[("x-amz-crc32", zlib.crc32(body))])

    def _sts(self, _request):
        result = f"<GetCallerIdentityResult><UserId>{self.key_id}</UserId></GetCallerIdentityResult>"
        return _xml(f"<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>")


def _canonical_request(request, service, names, payload):
    path = "/".join(map(_encoded, request.path.split("/")))
    pairs = (pair.partition("=") for pair in request.target.partition("?")[2].split("&") if pair)
    query = sorted((_encoded(name), _encoded(value)) for name, _, value in pairs)
    return "\n".join(
        [
            request.method,
            path if service == "s3" else quote(path),  # Every other service encodes it twice.
            "&".join(map("=".join, query)),
            "".join(f"{name}:{' '.join((request.header(name) or '').split())}\n" for name in names),
            ";".join(names),
            payload,
        ]
    )


def _content(request):
    """The body without its aws-chunked framing, whose trailer must hold the right checksum."""
    if request.header("X-Amz-Content-SHA256") != IN_CHUNKS:
        return request.body
    reader, content = io.BytesIO(request.body), bytearray()
    while size := int(reader.readline(), 16):
        content += reader.read(size + 2)[:-2]
    assert reader.readline().decode().strip() == f"x-amz-checksum-crc32:{_crc32(content)}"
    return bytes(content)


def _encoded(text):
    return quote(unquote_to_bytes(text), safe="")


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


def _crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()


def _xml(text):
    return lab.response(text.encode(), headers=[("Content-Type", "application/xml")])
