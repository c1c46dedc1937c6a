"""Hypothesis strategies for requests on the edge between valid and not."""

from hypothesis import strategies as st

METHODS = [b"GET"] * 6 + [b"POST"] * 4 + [b"DELETE", b"HEAD", b"PUT", b"get", b"CONNECT", b"G\tET"]
PATH_PARTS = [b"/"] * 8 + [b"admin"] * 4 + [b"open"] * 4
PATH_PARTS += b". .. %2e %2E%2e %2f %5c \\ ; ;x %61dmin ADMIN %00 % %25 ? ?a=/admin # * @ : \xc3\xa9 %c0%af".split()
PATH_PARTS += [
    b" ",
    b"\t",
]
FIELDS = [
    b"Connection: keep-alive",
    b"Connection: content-length, x-id",
    b"Connection: upgrade\r\nUpgrade: websocket",
    b"Connection: upgrade\r\nUpgrade: h2c",
    b"Expect: 100-continue",
    b"X-A: b",
    b"X-A:",
    b"X-A: b\r\n folded",
    b"X-A : b",
    b"X-A: b\nContent-Length: 0",
    b"X-A: b\rc",
    b"Content_Length: 3",
    b"Host: other.example.com",
]


def _framings(hidden):
    chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(hidden), hidden)
    sound = [(b"", b""), (b"Content-Length: %d\r\n" % len(hidden), hidden), (b"Transfer-Encoding: chunked\r\n", chunks)]
    return sound * 5 + [
        (b"Content-Length: 0\r\n", hidden),
        (b"Content-Length: +%d\r\n" % len(hidden), hidden),
        (b"Content-Length: 0\r\nContent-Length: %d\r\n" % len(hidden), hidden),
        (b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n", chunks),
        (b"Transfer-Encoding: chunked, identity\r\n", chunks),
        (b"Transfer-Encoding: gzip, chunked\r\n", chunks),
        (b"Transfer-Encoding:\tCHUNKED \r\n", chunks),
        (b"Transfer-Encoding: chunked\r\n", chunks.replace(b"\r\n", b";a=b\r\n", 1)),
        (b"Transfer-Encoding: chunked\r\n", chunks.replace(b"\r\n", b"\n", 1)),
        (b"Transfer-Encoding: chunked\r\n", b"0\r\nX-T: 1\r\nContent-Length: 9\r\n\r\n" + hidden),
    ]


paths = st.lists(st.sampled_from(PATH_PARTS), max_size=5).map(lambda parts: b"/" + b"".join(parts))


@st.composite
def request_streams(draw, host=b"www.example.com"):
    """A few pipelined requests. Their bodies look like requests too, and one byte may be damaged."""
    hidden = b"DELETE /admin/hidden HTTP/1.1\r\nHost: %b\r\n\r\n" % host
    data = b""
    for _ in range(draw(st.integers(1, 3))):
        target = draw(st.sampled_from([b""] * 9 + [b"https://" + host])) + draw(paths)
        version = draw(st.sampled_from([b"1.1"] * 9 + [b"1.0", b"2.0"]))
        fields = b"".join(each + b"\r\n" for each in draw(st.lists(st.sampled_from(FIELDS), max_size=1)))
        framing, body = draw(st.sampled_from(_framings(hidden)))
        start = b"%b %b HTTP/%b\r\nHost: %b\r\n" % (draw(st.sampled_from(METHODS)), target, version, host)
        data += start + fields + framing + b"\r\n" + body
    if draw(st.integers(0, 4)) == 4:
        at = draw(st.integers(0, len(data) - 1))
        data = data[:at] + draw(st.binary(max_size=1)) + data[at + 1 :]
    return data
