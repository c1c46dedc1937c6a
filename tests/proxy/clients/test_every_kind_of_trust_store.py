"""Clients that read no bundle and no variable of ours trust the sandbox's CA, and the roots of `direct` hosts."""

import pytest

pytestmark = pytest.mark.slow

HOSTS = ("www.example.com", "direct.example.com")
# What the MCP SDKs pass on to a server.
FILTERED = 'env -i HOME="$HOME" LOGNAME="$LOGNAME" PATH="$PATH" SHELL="$SHELL" USER="$USER"'
FETCH = "fetch(process.argv[1]).then(r => r.text()).then(text => console.log(text.trim()))"


def for_each_host(box, command):
    return box.ok(f"for host in {' '.join(HOSTS)}; do {command}; done", timeout=150)


def test_chromium(box):
    options = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --dump-dom"

    page = box.ok(f"chromium {options} 'https://{HOSTS[0]}/redirect?to=https://{HOSTS[1]}/'", timeout=150)

    assert ">ok\n<" in page


@pytest.mark.parametrize(
    "paths", ["", "/etc/pki/ca-trust/source", "/etc/ca-certificates/trust-source", "/etc/pki/trust", "/nowhere"]
)
def test_client_that_asks_p11_kit(box, paths):
    """Other distributions build it with these paths. The last shows that the setting counts."""
    module = "module: p11-kit-trust.so\ntrust-policy: yes\n" + (f"x-init-reserved: paths={paths}\n" if paths else "")
    box.ok("mkdir -p ~/.config/pkcs11/modules; cat > ~/.config/pkcs11/modules/p11-kit-trust.module", input=module)

    box.ok("trust extract --overwrite --format=pem-bundle --filter=ca-anchors --purpose=server-auth /tmp/anchors.pem")

    said = for_each_host(box, "curl -s --capath /nowhere --cacert /tmp/anchors.pem https://$host/ || true")

    assert said.count("ok") == (0 if paths == "/nowhere" else 2)


def test_node_with_a_filtered_environment(box):
    assert for_each_host(box, f"{FILTERED} node -e '{FETCH}' https://$host/") == "ok\nok\n"


def test_node_behind_a_shim_that_passes_the_call_back(box):
    box.ok("mkdir /tmp/shims; cat > /tmp/shims/node; chmod +x /tmp/shims/node", input='#!/bin/sh\nexec node "$@"\n')

    assert box.ok("PATH=/.stockade/bin:/tmp/shims:$PATH node -p 'process.argv[1]' 'a *'") == "a *\n"
