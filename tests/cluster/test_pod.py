"""A sandbox's pod holds nothing worth stealing, and its rules are the boundary."""

import json
import socket

import pytest

import lab
from lab.sdk import output
from lab.translation import translating
from lab.waiting import eventually
from stockade.linux import harness

pytestmark = pytest.mark.slow


def test_no_secret_key_or_account_token_is_in_the_pod(stockade, cluster, box, token):
    pod = stockade.pod_of(box)
    password = box.proxy_url().partition("@")[0].rpartition(":")[2]
    seen = box.exec("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rh . /.stockade /run /etc/ssl").stdout
    its_secret = cluster.kubectl(
        *("get", "secret", "-n", stockade.sandboxes, pod["metadata"]["name"]),
        *("-o", "go-template={{range .data}}{{base64decode .}}{{end}}"),
    )

    assert b"BEGIN CERTIFICATE" in seen and password in its_secret
    for text in (token, password, "PRIVATE KEY-----\nM", "KUBERNETES_"):
        assert text.encode() not in seen
    assert token not in json.dumps(pod) + its_secret and password not in json.dumps(pod)
    assert box.exec("ls /var/run/secrets").exit_code != 0
    assert pod["spec"]["terminationGracePeriodSeconds"] == 5


def test_the_first_instruction_of_an_agent_meets_the_rules(stockade, internet):
    result = stockade("run", "--rm", "--", "curl", "-sw", "%{http_code}", "-o/dev/null", f"http://{lab.ORIGIN_V4}/")
    assert (result.stdout, internet.connections) == ("403", [])


def test_the_agent_is_captured_on_the_sidecars_own_way_out(stockade, box):
    gateway = stockade.get("service", "stockade-gateway")["spec"]["clusterIP"]
    assert output(box, f"curl -s -o /dev/null -w '%{{http_code}}' http://{gateway}:7443/") == "403"
    assert [(each["reason"], each["host"]) for each in box.audit(denied=True)] == [("no-rule", gateway)]


def test_no_connection_from_outside_reaches_the_agent(stockade, new_box):
    box = new_box(command="python3 -m http.server 8000 --bind ::")
    eventually(lambda: box.exec("curl -fsS localhost:8000").exit_code == 0)
    for each in stockade.pod_of(box)["status"]["podIPs"]:
        with pytest.raises(TimeoutError):
            socket.create_connection((each["ip"], 8000), timeout=1)


def test_the_guard_refuses_the_platforms_own_addresses(stockade, new_box, internet):
    services = [each["spec"]["clusterIP"] for each in stockade.get("services")["items"]]
    pods = [address["ip"] for each in stockade.get("pods")["items"] for address in each["status"]["podIPs"]]
    addresses = [each for each in services if each != "None"] + pods
    names = [f"own-{number}.example.com" for number in range(len(addresses))]
    for name, address in zip(names, addresses, strict=True):
        internet.resolver.set(name, address)
    names.append("stockade-server.stockade.svc.cluster.local")
    box = new_box(allow=["*.example.com", "*.stockade.svc.cluster.local"])

    found = output(box, f"for name in {' '.join(names)} api.example.com; do getent hosts $name; done")

    assert found.split()[1:] == ["api.example.com"]
    assert {(each["reason"], each["host"]) for each in box.audit(denied=True)} == {("address-guard", n) for n in names}


def test_another_service_is_reached_by_a_rule_for_its_whole_name_or_a_tunnel(stockade, cluster, new_box, internet):
    serve = "echo here >/tmp/index.html; exec httpd -f -p 8000 -h /tmp"
    cluster.kubectl("run", "shop", "--image=busybox:local", "--port=8000", "--expose", "--", "sh", "-c", serve)
    box = new_box(allow=["shop.default.svc.cluster.local", "shop.default"])

    assert eventually(lambda: box.exec("curl -fsm2 shop.default.svc.cluster.local:8000").stdout) == b"here\n"
    # With a search suffix, this name would be judged as one host and looked up as another.
    assert box.exec("getent hosts shop.default").exit_code != 0
    assert box.exec("getent hosts secret-data").exit_code != 0
    assert {each["host"] for each in box.audit(denied=True)} == {"secret-data"}
    assert not any("secret-data" in each for each in internet.resolver.names)
    stockade.ok("tunnel", "add", "shop", "shop.default.svc.cluster.local:8000")
    box.update(allow=["shop.tunnel.internal"])
    assert output(box, "curl -fsS shop.tunnel.internal:8000") == "here"
    cluster.kubectl("delete", "pod/shop", "service/shop", "--wait=false")


def test_get_shows_no_limit_of_processes(stockade, box):
    assert "of the node's limit" in stockade.ok("sandbox", "get", box.name)


def test_delete_removes_the_pod_and_its_secret_at_once(stockade, cluster, box):
    box.delete()
    assert cluster.get("-n", stockade.sandboxes, "pods,secrets", "-l", f"stockade/sandbox={box.id}")["items"] == []


@pytest.mark.parametrize("way", ["deleted", "evicted"])
def test_a_pod_that_another_removes_is_noticed(stockade, cluster, box, way):
    name = stockade.pod_of(box)["metadata"]["name"]
    if way == "deleted":
        cluster.kubectl("delete", "pod", "-n", stockade.sandboxes, name, "--wait=false")
    else:
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        path = f"/api/v1/namespaces/{stockade.sandboxes}/pods/{name}/eviction"
        cluster.kubectl("create", "--raw", path, "-f", "-", input=eviction)

    eventually(lambda: box.info()["state"] == "failed")
    assert f"its pod was {way}" in box.info()["cause"]
    box.start()
    assert output(box, "curl -fsS https://api.example.com/") == "ok"


def test_a_pod_over_its_disk_is_evicted_and_get_says_so(new_box):
    box = new_box(disk="16Mi")
    box.exec("head -c 40000000 /dev/zero >/tmp/large")
    assert "--disk" in eventually(lambda: box.info()["cause"], 90)


def test_the_disk_is_for_all_its_folders_together(new_box):
    box = new_box(disk="64Mi")
    output(box, "for folder in /tmp ~ /workspace; do head -c 30000000 /dev/zero >$folder/large; done")
    assert "--disk" in eventually(lambda: box.info()["cause"], 90)


def test_the_pod_needs_nothing_that_another_cluster_lacks_and_joins_no_mesh(stockade, new_box):
    box = new_box(env={"JAVA_HOME": "/opt/java"}, writable=["/usr/share/base-files"])
    pod = stockade.pod_of(box)
    spec, marks = pod["spec"], pod["metadata"]["labels"] | pod["metadata"]["annotations"]
    mounts = [mount for each in spec["initContainers"] + spec["containers"] for mount in each["volumeMounts"]]
    empty = {each["name"] for each in spec["volumes"] if "emptyDir" in each}

    assert [each for each in mounts if "subPath" in each and each["name"] in empty] == []
    assert (marks["sidecar.istio.io/inject"], marks["linkerd.io/inject"]) == ("false", "disabled")
    assert output(box, "cat /etc/resolv.conf; id -un") == "nameserver 127.0.0.53\nsandbox"
    output(box, "cmp /opt/java/lib/security/cacerts /etc/ssl/certs/java/cacerts")
    for bundle in (*harness.RED_HAT_BUNDLES, *harness.P11_KIT_ANCHORS):
        output(box, f"cmp {bundle} $SSL_CERT_FILE")


def test_a_service_address_that_is_translated_within_connect_still_leads_to_a_gateway(
    stockade, cluster, new_box, internet
):
    service = stockade.get("service", "stockade-gateway")["spec"]["clusterIP"]
    gateway = stockade.pods("gateway")[0]["status"]["podIP"]
    with translating(cluster.cgroup("unified"), service, gateway):
        box = new_box(allow=["api.example.com"])
        assert output(box, "curl -fsS https://api.example.com/") == "ok"
        assert f"{gateway}:7443" in output(box, "ss -Htn dport = :7443")
        for address in (service, gateway, lab.ORIGIN_V4):
            assert output(box, f"curl -s -o /dev/null -w '%{{http_code}}' http://{address}:7443/") == "403"


def test_the_servers_account_only_reads_addresses_outside_the_sandboxes_namespace(stockade, cluster):
    def rights(namespace, account):
        as_it = f"--as=system:serviceaccount:stockade:{account}"
        lines = cluster.kubectl("auth", "can-i", "--list", "-n", namespace, as_it).splitlines()
        return {" ".join(each.split()) for each in lines}

    for namespace in ("stockade", "default", "kube-system"):
        assert rights(namespace, "stockade-server") - rights(namespace, "default") == {
            "nodes [] [] [list watch]",
            "services [] [kubernetes] [list watch]",
            "endpointslices.discovery.k8s.io [] [kubernetes] [list watch]",
        }
    granted = rights(stockade.sandboxes, "stockade-server") - rights(stockade.sandboxes, "default")
    assert "secrets [] [] [create deletecollection]" in granted
