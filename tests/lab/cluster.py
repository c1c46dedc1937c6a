"""A real cluster in the lab, and installs of the chart on it."""

import base64
import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from lab.command import Stockade
from lab.namespaces import LabError
from lab.waiting import eventually

ROOT = Path(__file__).parent.parent.parent
IMAGE, PREVIOUS = ROOT / "build/image/stockade.tar", ROOT / "build/previous"
QUOTA = 3  # Sandboxes of each user.
# For pytest's --cluster. Each but the first has a target of its own in the Makefile.
KINDS = ("usual", "oldest", "gvisor", "clients", "upgrade", "keys")
# Its image lacks the clients of tests/proxy, so the node lends this machine's to each agent.
CLIENTS = ("usr", "etc/alternatives", "etc/java-*", "etc/chromium*", "etc/fonts", "etc/php", "etc/ssh/ssh_config")


class Cluster:
    CHART = ROOT / "deploy/chart"

    def __init__(self, internet, kind="usual"):
        self.internet, self.kind = internet, kind

    def __enter__(self):
        tools = (ROOT / ("build/cluster-oldest" if self.kind == "oldest" else "build/cluster")).resolve()
        if not (IMAGE.exists() and tools.exists()):
            raise LabError("the cluster's programs or the image are missing: run `make test-cluster`")
        self.folder = Path(tempfile.mkdtemp(prefix="cluster-", dir="/var/tmp"))
        self.env = {
            **os.environ,
            "PATH": f"{tools}/env/bin:{os.environ['PATH']}",
            "CLUSTER_DIR": str(self.folder),
            "TOOLS_DIR": str(tools),
            "RUNSC": str(ROOT / "build/runsc/usr/bin/runsc"),
            "SSL_CERT_FILE": str(self.internet.ca_file),  # For the node's pulls.
            "KUBECONFIG": str(self.folder / "cluster-state/kubeconfig"),
            "HOME": str(self.folder),
        }
        self.script("up")
        self.script("load", IMAGE)
        if self.kind == "clients":
            lent = [ROOT / "tests/proxy/clients/programs", ROOT / "build/clients", ROOT / "build/gh"]
            lent += [found for each in CLIENTS for found in Path("/").glob(each)]
            (self.folder / "cluster-state/lent").write_text(json.dumps([str(each.resolve()) for each in lent]))
        return self

    def __exit__(self, *_):
        self.script("down")
        shutil.rmtree(self.folder)

    def script(self, *args):
        return self.run(Path(__file__).with_suffix(".sh"), *args)

    def run(self, *argv, input=None):
        done = subprocess.run(list(map(str, argv)), env=self.env, input=input, capture_output=True, text=True)
        if done.returncode != 0:
            raise LabError(f"{argv} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def kubectl(self, *args, input=None):
        return self.run("kubectl", *args, input=input)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "-o", "json"))

    def popen(self, *argv):
        return subprocess.Popen(argv, env=self.env, stdout=subprocess.PIPE, text=True)

    @contextlib.contextmanager
    def without_nf_tables(self):
        """For the sidecars that start meanwhile."""
        (flag := self.folder / "cluster-state/no-nf-tables").touch()
        try:
            yield
        finally:
            flag.unlink()

    def cgroup(self, hierarchy):
        """The one that the cluster made for itself."""
        made = (self.folder / "cluster-state/cgroups").read_text().split()
        return next(Path(each) for each in made if each.startswith(f"/sys/fs/cgroup/{hierarchy}/"))

    def handler_of(self, pod):
        """The runtime that the node chose."""
        return (self.folder / "cluster-state/handlers" / pod["metadata"]["name"]).read_text().strip()

    def signal(self, pod, container, name):
        """To its first process."""
        self.task(pod, container, "kill", "-s", f"SIG{name}")

    def task(self, pod, container, *words):
        """Has containerd do something to the container."""
        statuses = [*pod["status"].get("initContainerStatuses", ()), *pod["status"]["containerStatuses"]]
        [task] = [each["containerID"].rpartition("/")[2] for each in statuses if each["name"] == container]
        self.script("run", "ctr", "-n", "k8s.io", "tasks", *words, task)

    def install(self, name="stockade", chart=CHART, **values):
        return Release(self, name, chart, values)


class Release(Stockade):
    """The command, with the first admin's token."""

    def __init__(self, cluster, name, chart, values):
        super().__init__(cluster.internet.ca_file)  # The command itself asks indexes, for --packages.
        self.cluster, self.name, self.sandboxes = cluster, name, f"{name}-sandboxes"
        self.values = {
            "extraCa": cluster.internet.ca_file.read_text(),
            "ceilings": {"sandboxes": QUOTA},
            "tls": {"names": [f"api.{name}.internal", "*.example.com"]},
            "gateway": {
                "proxyAddress": f"gateway.{name}.internal:3128",
                "portsUrl": f"http://*.gateway.{name}.internal:8080",
            },
            "sandbox": {"k8s": {"requests": {"millicpu": 1, "memoryMi": 16}, "schedulingSeconds": 3}},
        }
        if cluster.kind == "gvisor":
            self.values["sandbox"]["k8s"]["runtimeClassName"] = "gvisor"
        self.notes = self.upgrade(chart, **values)
        self.name_services()
        secret = self.secret()
        (self.home / "ca.pem").write_text(secret["ca.crt"])
        self.env |= {
            "STOCKADE_SERVER": f"https://api.{name}.internal:8443",
            "STOCKADE_SERVER_CA": str(self.home / "ca.pem"),
            "STOCKADE_TOKEN": secret["admin-token"],
        }
        self.await_health()

    def name_services(self):
        for label, service in (("api", "server"), ("gateway", "gateway")):
            address = self.get("service", f"{self.name}-{service}")["spec"]["clusterIP"]
            self.cluster.internet.resolver.quiet_zones[f"{label}.{self.name}.internal"] = address

    def upgrade(self, chart=Cluster.CHART, **changes):
        """Returns once the new pods are ready and the old ones are gone. The changes last until the next call."""
        files = []
        for number, values in enumerate((self.values, changes)):
            (file := self.home / f"values-{number}.json").write_text(json.dumps(values))
            files += ["--values", file]
        place = ["--namespace", self.name, "--create-namespace"]
        said = self.cluster.run("helm", "upgrade", "--install", self.name, chart, *place, *files)
        self._await_pods()
        return said

    def await_health(self):
        self._await_pods()
        eventually(lambda: all(self("server", "status").returncode == 0 for _ in range(3)), 60)

    def _await_pods(self):
        def is_well():
            wanted = sum(each["spec"]["replicas"] for each in self.get("deployments,statefulsets")["items"])
            pods = self.get("pods", "-l", "app.kubernetes.io/component!=jobs")["items"]
            is_rolled = all(
                each["status"].get("observedGeneration") == each["metadata"]["generation"]
                and each["status"].get("updatedReplicas", 0) == each["spec"]["replicas"]
                for each in self.get("deployments")["items"]
            )
            return is_rolled and len(pods) == wanted and all(map(_is_ready, pods))

        try:
            eventually(lambda: is_well() or time.sleep(0.5), 150)
        except AssertionError:
            raise LabError(self.cluster.kubectl("get", "pods,events", "-n", self.name) + self.logs()) from None

    def get(self, *args):
        return self.cluster.get("-n", self.name, *args)

    def secret(self):
        return {key: base64.b64decode(value).decode() for key, value in self.get("secret", self.name)["data"].items()}

    def pods(self, component):
        return self.get("pods", "-l", f"app.kubernetes.io/component={component}")["items"]

    def pod_of(self, box):
        found = self.cluster.get("-n", self.sandboxes, "pods", "-l", f"stockade/sandbox={box.id}")["items"]
        return found[0] if found else None

    def spares(self):
        """The pods that wait in the warm pool, by name."""
        pods = self.cluster.get("-n", self.sandboxes, "pods")["items"]
        return {x["metadata"]["name"]: x for x in pods if "stockade/owner" not in x["metadata"]["annotations"]}

    def await_spares(self, count, without=()):
        def ready():
            time.sleep(0.3)
            found = self.spares()
            is_whole = len(found) == count and found.keys().isdisjoint(without)
            return is_whole and all(each["status"]["phase"] == "Running" for each in found.values()) and [found]

        return eventually(ready, 90)[0]

    def sql(self, query):
        """The words of the bundled database's answer."""
        psql = 'PGPASSWORD=$(cat /secrets/database-password) psql -h localhost -U stockade postgres -Atc "$0"'
        pod = self.pods("database")[0]["metadata"]["name"]
        return self.cluster.kubectl("exec", "-n", self.name, pod, "--", "sh", "-c", psql, query).split()

    def logs(self):
        selector = "app.kubernetes.io/name=stockade"
        return self.cluster.kubectl("logs", "-n", self.name, "-l", selector, "--tail=-1", "--prefix", "--ignore-errors")

    def close(self):
        log = self.logs()
        shutil.rmtree(self.home)
        self.cluster.kubectl("delete", "namespace", self.name, self.sandboxes, "--wait=false")
        assert "Traceback" not in log, f"a traceback was logged:\n{log}"


def _is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    if conditions.get("Ready") != "True" or "deletionTimestamp" in pod["metadata"]:
        return False
    # The status of a pod that was just killed lags behind.
    port = pod["spec"]["containers"][0]["readinessProbe"]["tcpSocket"]["port"]
    with socket.socket() as probe:
        return probe.connect_ex((pod["status"]["podIP"], {"api": 8443}.get(port, port))) == 0
