"""A program from `programs` that keeps running in a sandbox, so that its libraries are imported once for all tests."""

import contextlib
import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from lab import sdk

PROGRAMS = Path(__file__).resolve().with_name("programs")


class SdkProgram:
    """It takes a case as a line of JSON, and answers with such lines. Each begins with its case's number."""

    def __init__(self, box, process):
        self.box, self._process = box, process
        self._number = 0
        self.forget()

    def begin(self, **case):
        self._number += 1
        print(json.dumps(case), file=self._process.stdin, flush=True)

    def read(self):
        """What a failed test has left unread is passed over."""
        while (line := json.loads(self._process.stdout.readline()))[0] != self._number:
            pass
        return line[1]

    def forget(self):
        self._since = datetime.now(UTC).isoformat()

    def records(self, kind):
        return [each for each in self.box.audit(since=self._since) if each["kind"] == kind]


@contextlib.contextmanager
def running(stockade, libraries, name, **options):
    box = sdk.create(stockade, mounts=[libraries, PROGRAMS], env={"PYTHONPATH": str(libraries)}, **options)
    argv = ["exec", box.name, "--", "/usr/bin/python3", PROGRAMS / name]
    with stockade.popen(*argv, stdin=subprocess.PIPE, stderr=None) as process:
        try:
            yield SdkProgram(box, process)
        finally:
            box.delete()
