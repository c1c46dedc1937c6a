"""Runs other projects' test suites with no sandbox and in a sandbox's network, and compares the results.

Usage: python -m suites [urllib3] [httpx] [autobahn]. It fails if a case passes only with no sandbox, unless
`differences.toml` says why it must.
"""

import contextlib
import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import lab
from lab.box import Box
from lab.waiting import eventually

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build/suites"
HOST = "origin.example.com"
# 12 and 13 send compressed messages of 18 sizes, for most of an hour. One size is kept.
AUTOBAHN_CASES = [*(f"{n}.*" for n in range(1, 11)), *(f"{part}.{n}.3" for part in (12, 13) for n in range(1, 6))]


class Trial:
    """One run of one suite, whose clients are in the network of `box`, or in the host's."""

    def __init__(self, internet, folder, box=None):
        self.internet, self.folder, self.entering = internet, folder, []
        self.certificate, self.key = internet.issue(HOST)
        self.roots = folder / "roots.pem"
        roots = internet.ca_file.read_text()
        if box is not None:
            roots += box.stockade.json("sandbox", "get", box.name)["ca_certificate"]
            self.entering = ["nsenter", f"--net={_network_of(box)}", "--"]
        self.roots.write_text(roots)

    def urllib3(self):
        """Without the tests of a second proxy, which is refused, and two that spin for bytes that are no HTTP."""
        source = self._source("urllib3", ("dummyserver/*.py", "test/conftest.py", "test/with_dummyserver/*.py"))
        for name, file in {"server.crt": self.certificate, "server.key": self.key, "cacert.pem": self.roots}.items():
            shutil.copy(file, source / "dummyserver/certs" / name)
        # Its server sometimes hangs on a reused connection if it did not read the last body, with no sandbox too.
        again = ["--reruns=3", "--only-rerun=Timeout >"]
        return self._pytest(source, "test/with_dummyserver", "-k", "not Proxy and not preserve_chunked_on", *again)

    def httpx(self):
        source = self._source("httpx", ())
        conftest = source / "tests/conftest.py"
        conftest.write_text(conftest.read_text().replace("Config(app=app,", f"Config(app=app, host={HOST!r},"))
        return self._pytest(source, "tests")

    def autobahn(self):
        wstest, url = BUILD / "python2/bin/wstest", f"ws://{HOST}:9001"
        (spec := self.folder / "spec.json").write_text(
            json.dumps({"url": url, "outdir": str(self.folder), "cases": AUTOBAHN_CASES, "exclude-cases": []})
        )
        quiet = {"stdout": subprocess.DEVNULL, "cwd": self.folder}
        serving = self.internet.command([wstest, "--mode=fuzzingserver", f"--spec={spec}", "--webport=0"])
        listing = self.internet.command(["ss", "-Hltn", "sport = 9001"])
        with subprocess.Popen(serving, **quiet) as server:
            try:
                eventually(lambda: subprocess.check_output(listing))
                subprocess.run([*self.entering, wstest, "--mode=testeeclient", f"--wsuri={url}"], check=True, **quiet)
            finally:
                server.kill()
        [cases] = json.loads((self.folder / "index.json").read_text()).values()
        good = ("OK", "NON-STRICT", "INFORMATIONAL")
        return {name: each["behavior"] in good and each["behaviorClose"] in good for name, each in cases.items()}

    def _source(self, name, patterns):
        """A copy, in which the files of `patterns` name the origin in place of localhost."""
        [archive] = BUILD.glob(f"{name}-*.tar.gz")
        subprocess.run(["tar", "-xzf", archive, "--strip-components=1"], cwd=self.folder, check=True)
        for file in (each for pattern in patterns for each in self.folder.glob(pattern)):
            file.write_text(re.sub(r"\blocalhost\b", HOST, file.read_text()))
        return self.folder

    def _pytest(self, source, *arguments):
        env = {
            **os.environ,
            "PYTHONPATH": HERE.parent,
            "LAB_ADDRESS": lab.ORIGIN_V4,
            "CI": "true",  # For longer time-outs.
            "LAB_INTERNET": self.internet.network.path,
            "LAB_CERTIFICATE": self.certificate,
            "LAB_KEY": self.key,
            "LAB_ROOTS": self.roots,
        }
        argv = [BUILD / "python3/bin/python", "-m", "pytest", "-p", "suites.far_servers", "-W", "ignore", "-q"]
        with (BUILD / f"{self.folder.name}.log").open("w") as log:
            argv += [*arguments, "--timeout=15", "--tb=short", "--junitxml=results.xml"]
            subprocess.run([*self.entering, *argv], cwd=source, env=env, stdout=log, stderr=log, check=False)
        return {
            f"{case.get('classname').rpartition('.')[2]}.{case.get('name')}": len(case) == 0
            for case in ElementTree.parse(source / "results.xml").iter("testcase")
        }


def _network_of(box):
    wanted = box.ok("readlink /proc/self/ns/net").strip()
    for path in Path("/proc").glob("[0-9]*/ns/net"):
        with contextlib.suppress(OSError):  # The process has ended.
            if os.readlink(path) == wanted:
                return path
    raise AssertionError("the sandbox has no process")


def main(names):
    lab.enter()
    reasons = tomllib.loads((HERE / "differences.toml").read_text())
    unexplained = 0
    with lab.Internet() as internet, lab.Stockade(internet.ca_file) as stockade, tempfile.TemporaryDirectory() as top:

        def run(name, kind, box=None):
            (folder := Path(top, f"{name}-{kind}")).mkdir()
            return {case for case, passed in getattr(Trial(internet, folder, box), name)().items() if passed}

        for name in names or ("urllib3", "httpx", "autobahn"):
            expected = run(name, "alone")
            print(f"{name}: {len(expected)} pass with no sandbox", flush=True)
            assert expected
            for kind, options in {"allowed": [], "with a credential": [f"--secret=KEY@{HOST}"]}.items():
                with Box(stockade, "--allow", HOST, *options, env={"KEY": "real-0123456789abcdef"}) as box:
                    lost = expected - run(name, kind, box)
                    print(f"  {kind}: {len(expected) - len(lost)} of them, in {len(box.records())} records", flush=True)
                for reason, patterns in reasons.get(name, {}).items():
                    if explained := {case for each in patterns for case in fnmatch.filter(lost, each)}:
                        print(f"    {len(explained)}: {reason}")
                        lost -= explained
                print(*(f"    UNEXPLAINED: {case}\n" for case in sorted(lost)), sep="", end="", flush=True)
                unexplained += len(lost)
    return bool(unexplained)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
