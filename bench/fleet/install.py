"""The chart's servers, gateways and database as processes, each with a network and folders like those of its pod."""

import base64
import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

import lab
from bench import page
from bench.processes import BenchError, output_of, serving
from proxy.clients.mocks.daemons import AS_NOBODY, POSTGRES
from stockade.install import chart
from stockade.server.cluster import install_secret

NODE, KUBERNETES_PORT = "10.77.0.1", 6443
API_NAME = "api.stockade.internal"
_DOMAIN = "stockade.svc.cluster.local"
_MODULES = {"server": "stockade.server.cluster", "gateway": "stockade.proxy.gateway"}
# $0 is the pod's folder. The lab's own /etc has its resolver mounted on top, which an overlay does not show.
_POD = """read address; ip link set lo up; ip address add $address/16 dev eth0; ip link set eth0 up
ip route add 198.18.0.0/24 via 10.77.0.1; hostname $(basename $0); cp /etc/resolv.conf /etc/hosts $0/../etc
mount -t overlay -o lowerdir=$0/../etc:/etc etc /etc; mount --bind $0/../run /run; mount --bind $0 /var/lib
exec "$@" """


@dataclass
class Pod:
    part: str
    address: str
    process: subprocess.Popen[bytes]

    @property
    def is_ready(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((self.address, 8443 if self.part == "server" else chart.READY_PORT)) == 0


class Install:
    def __init__(self, internet: lab.Internet, folder: Path, database_pid: int) -> None:
        self.pods: list[Pod] = []
        self.database_pid, self.log = database_pid, folder / "log"
        self._internet, self._folder, self._numbers = internet, folder, itertools.count(2)
        database = f"postgresql://stockade@{NODE}/postgres"
        wanted = install_secret.Wanted("stockade", "stockade", "", "", database, "", (API_NAME,))
        self.secret, self.secrets = install_secret.completed({}, wanted), folder / "etc/stockade/secrets"
        account = {"token": "any", "ca.crt": self.secret["ca.crt"]}
        helm = [str(page.ROOT / "build/cluster/env/bin/helm"), "template", "stockade", str(page.ROOT / "deploy/chart")]
        values = ["-n", "stockade", "--set-file", f"extraCa={internet.ca_file}", "--set", "ceilings.sandboxes=100000"]
        objects = [each for each in yaml.safe_load_all(output_of(helm + values)) if each]
        [config] = [each["data"] for each in objects if "cluster.json" in each.get("data", {})]
        [settings] = [each["data"] for each in objects if each["metadata"]["name"] == "stockade-settings"]
        self._env = {name: base64.b64decode(value).decode() for name, value in settings.items()}
        self._env |= {"KUBERNETES_SERVICE_HOST": API_NAME, "KUBERNETES_SERVICE_PORT": str(KUBERNETES_PORT)}
        internet.resolver.quiet_zones[API_NAME] = NODE
        for place, files in (
            (self.secrets, self.secret),
            (folder / "etc/stockade/config", config),
            (folder / "run/secrets/kubernetes.io/serviceaccount", account),
        ):
            place.mkdir(parents=True)
            for name, text in files.items():
                (place / name).write_text(text)
        internet.resolver.set(f"stockade-gateway.{_DOMAIN}", "10.78.0.1")

    def of(self, part: str) -> list[Pod]:
        return [each for each in self.pods if each.part == part]

    def start(self, part: str) -> Pod:
        number = next(self._numbers)
        address, folder = f"10.77.0.{number}", self._folder / f"{part}-{number}"
        (folder / chart.STATE.name).mkdir(parents=True)
        argv = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", _POD, folder, sys.executable, "-m", _MODULES[part]]
        env = {"PATH": os.environ["PATH"], "POD_ADDRESS": address, **self._env}
        with self.log.open("a") as log:
            process = subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log)
        while os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.005)
        _ip(f"link add pod{number} up master pods type veth peer name eth0 netns {process.pid}")
        with process.stdin:
            process.stdin.write(f"{address}\n".encode())
        self.pods.append(pod := Pod(part, address, process))
        self._publish(part)
        return pod

    def end(self, pod: Pod, number: signal.Signals) -> None:
        self.pods.remove(pod)
        self._publish(pod.part)
        pod.process.send_signal(number)

    def _publish(self, part: str) -> None:
        self._internet.resolver.set(f"stockade-{part}-pods.{_DOMAIN}", *(each.address for each in self.of(part)))


@contextlib.contextmanager
def running(internet: lab.Internet) -> Iterator[Install]:
    """The database has PostgreSQL's own defaults, as the bundled one does."""
    _ip("link add pods up type bridge")
    _ip(f"address add {NODE}/16 dev pods")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # The lab's own.
    output_of(internet.command(["ip", "route", "add", "10.77.0.0/16", "via", lab.HOST_V4]))
    with tempfile.TemporaryDirectory(prefix="fleet-", dir="/var/tmp") as name:
        (folder := Path(name)).chmod(0o711)
        (data := folder / "data").mkdir()
        shutil.chown(data, 65534)
        initdb = [*AS_NOBODY, POSTGRES / "initdb", "--no-locale", "-E", "UTF8", "-U", "stockade", "-A", "trust", data]
        subprocess.run(initdb, cwd=data, check=True, stdout=subprocess.DEVNULL)
        (data / "pg_hba.conf").write_text("host all all all trust\n")
        postgres = [*AS_NOBODY, POSTGRES / "postgres", "-D", data, "-k", "", "-h", NODE, "--log_min_messages=fatal"]
        with serving(list(map(str, postgres)), (NODE, 5432)):
            install = Install(internet, folder, int((data / "postmaster.pid").read_text().split()[0]))
            try:
                yield install
            finally:
                for pod in install.pods:
                    pod.process.kill()
                os.kill(install.database_pid, signal.SIGINT)  # It would wait for clients whose network has gone.
                sys.stderr.write(log := install.log.read_text())
            if "Traceback" in log:
                raise BenchError("a server or a gateway has logged a traceback")


def _ip(command: str) -> None:
    output_of(["ip", *command.split()])
