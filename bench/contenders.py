"""The ways from a client to the origin. To add one, subclass Contender and list it in CONTENDERS."""

import abc
import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import lab
from bench import installs
from bench.origin import ADDRESS, DIRECT_HOST, HOST, Origin
from bench.processes import BenchError, output_of, serving
from bench.workloads import Workload

HERE = Path(__file__).parent
CLIENT_GROUP = 4242  # Tells a peer's client, whose connections are captured, from the peer itself.


class Contender(abc.ABC):
    TITLE: str

    def __init__(self, origin: Origin, stack: contextlib.ExitStack) -> None:
        self.origin = origin
        self.requests = 0
        self.start(stack)

    @abc.abstractmethod
    def start(self, stack: contextlib.ExitStack) -> None:
        """Get ready, and leave the clean-up on `stack`."""

    @abc.abstractmethod
    def run(self, script: str) -> str:
        """Run a shell script with $TOKEN set, and return its output."""

    @abc.abstractmethod
    def recorded(self) -> int | None:
        """How many injections were logged; None if there is no log."""

    def trial(self, workload: Workload, seconds: int) -> float:
        sample = workload.parse(self.run(f"DURATION={seconds}; {workload.script}"))
        self.requests += sample.injections
        return sample.rate

    def check_records(self) -> None:
        recorded = self.recorded()
        if recorded is not None and recorded < self.requests:
            raise BenchError(f"{type(self).__name__} recorded {recorded:,} of {self.requests:,} requests")


class NoProxy(Contender):
    TITLE = "No proxy"

    def start(self, stack: contextlib.ExitStack) -> None:
        self.env = {**os.environ, "TOKEN": self.origin.token}

    def run(self, script: str) -> str:
        return output_of(["sh", "-c", script], self.env)

    def recorded(self) -> None:
        return None


class Mitmproxy(Contender):
    TITLE = "mitmproxy"
    PROGRAM = HERE.parent / ".venv-bench" / "bin" / "mitmdump"
    PORT = 8080
    PLACEHOLDER = "placeholder"

    def start(self, stack: contextlib.ExitStack) -> None:
        if not self.PROGRAM.exists():
            raise BenchError("mitmproxy is not installed: run `make bench`")
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mitmproxy-"))
        self.log = Path(folder, "requests.log")
        # mitmdump keeps no flows, and with --quiet it formats none.
        argv = [str(self.PROGRAM), "--quiet", "--mode", f"transparent@127.0.0.1:{self.PORT}"]
        argv += ["--scripts", str(HERE / "mitmproxy_addon.py"), "--set", f"confdir={folder}"]
        argv += ["--set", f"ssl_verify_upstream_trusted_ca={self.origin.ca_file}", "--set", "stream_large_bodies=64k"]
        env = {
            "HOST": HOST,
            "PLACEHOLDER": self.PLACEHOLDER,
            "TOKEN": self.origin.token,
            "LOG": str(self.log),
        }
        stack.enter_context(serving(argv, ("127.0.0.1", self.PORT), {**os.environ, **env}))

    def run(self, script: str) -> str:
        with captured(self.PORT):
            return output_of(["sh", "-c", script], {**os.environ, "TOKEN": self.PLACEHOLDER}, CLIENT_GROUP)

    def recorded(self) -> int:
        with self.log.open() as lines:
            return sum(json.loads(line)["injected"] for line in lines)


class Squid(Contender):
    """At its fastest: it answers the client first, and so can reuse its connections to the origin."""

    TITLE = "Squid"
    PORT = 3129
    FIRST_STEP = "bump"

    def start(self, stack: contextlib.ExitStack) -> None:
        if not shutil.which("squid"):
            raise BenchError("Squid is not installed: run `make bench`")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="squid-")))
        shutil.chown(folder, "proxy")
        self.log, config, ca = folder / "access.log", folder / "squid.conf", str(folder / "ca.pem")
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", ca]
        output_of(["openssl", "req", "-x509", *key, "-subj", "/CN=Squid", "-out", ca])
        shutil.chown(ca, "proxy")
        names = {"folder": folder, "port": self.PORT, "plain_port": self.PORT - 1, "first_step": self.FIRST_STEP}
        origin = {"host": HOST, "token": self.origin.token, "origin_ca": self.origin.ca_file}
        config.write_text((HERE / "squid.conf").read_text().format(**names, **origin))
        output_of(["mount", "-t", "tmpfs", "squid", "/dev/shm"])  # In the lab alone: Squid's names there are fixed.
        stack.enter_context(serving(["squid", "-N", "-f", str(config)], ("127.0.0.1", self.PORT)))

    def run(self, script: str) -> str:
        with captured(self.PORT):
            return output_of(["sh", "-c", script], {**os.environ, "TOKEN": "placeholder"}, CLIENT_GROUP)

    def recorded(self) -> int:
        return self.log.read_text().count(f"GET https://{HOST}/")


class PeekingSquid(Squid):
    """As it is usually set up: for each client it dials the origin, and copies that certificate's fields."""

    TITLE = "Peeking Squid"
    PORT = 3131
    FIRST_STEP = "peek"


class Stockade(Contender):
    """As `pip install .` leaves it where there is a C compiler."""

    TITLE = "Stockade"
    SANDBOX = "bench"

    def install(self) -> lab.Stockade:
        return installs.as_root(self.origin.ca_file)

    def start(self, stack: contextlib.ExitStack) -> None:
        self.stockade = stack.enter_context(self.install())
        policy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "policy.yaml")
        policy.parent.chmod(0o755)
        policy.write_text(f"rules: [{{allow: {DIRECT_HOST}, transport: direct}}]")
        options = ["--name", self.SANDBOX, "--policy", policy, "--secret", f"TOKEN@{HOST}"]
        self.stockade.ok("sandbox", "create", *options, env={"TOKEN": self.origin.token})

    def run(self, script: str) -> str:
        argv = [str(self.stockade.program), "exec", self.SANDBOX, "--", "sh", "-c", script]
        return output_of(argv, self.stockade.env)

    def recorded(self) -> int:
        with self.stockade.popen("audit", "--json", "--sandbox", self.SANDBOX, stderr=None) as audit:
            records = map(json.loads, audit.stdout)
            return sum(1 for record in records if record["kind"] == "http" and record.get("credentials"))


class UncompiledStockade(Stockade):
    TITLE = "Uncompiled"

    def install(self) -> lab.Stockade:
        return lab.Stockade(self.origin.ca_file)


class RootlessStockade(Stockade):
    TITLE = "Without root"

    def install(self) -> lab.Stockade:
        return installs.without_root(self.origin.ca_file)


@contextlib.contextmanager
def captured(port: int) -> Iterator[None]:
    """Redirect the client to a peer. The rule lasts one trial, so no other contender pays for it."""
    rule = f"meta skgid {CLIENT_GROUP} ip daddr {ADDRESS} tcp dport 443 redirect to :{port}"
    # Between trials the lab follows no connection, so it keeps stale ones, whose NAT a reused port would inherit.
    output_of(["conntrack", "--flush"])
    output_of(["nft", f"table ip bench {{ chain out {{ type nat hook output priority -100; {rule}; }}; }}"])
    try:
        yield
    finally:
        output_of(["nft", "delete table ip bench"])


CONTENDERS: dict[str, type[Contender]] = {
    "no-proxy": NoProxy,
    "mitmproxy": Mitmproxy,
    "squid": Squid,
    "squid-peeking": PeekingSquid,
    "stockade": Stockade,
    "uncompiled": UncompiledStockade,
    "rootless": RootlessStockade,
}
