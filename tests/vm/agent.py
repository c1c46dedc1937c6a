"""Runs in the virtual machine, which has no network: takes commands from a serial port, and answers with results."""

import base64
import json
import subprocess
import tempfile
import time

with open("/dev/virtio-ports/agent", "r+b", buffering=0) as port, open(port.fileno(), "rb", closefd=False) as lines:
    while True:
        if not (line := lines.readline()):  # Nobody is connected.
            time.sleep(0.5)
            continue
        request = json.loads(line)
        # Files, since a daemon that the command leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            given = base64.b64decode(request["input"])
            status = subprocess.run(request["argv"], input=given, stdout=out, stderr=errors).returncode
            said = [(each.seek(0), each.read().decode(errors="replace"))[1] for each in (out, errors)]
        answer = json.dumps([request["id"], status, *said]).encode() + b"\n"
        while answer:
            answer = answer[port.write(answer) :]
