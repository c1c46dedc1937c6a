import json

import pytest

import lab

pytestmark = pytest.mark.slow

NOT_OFFERED = {
    "gvisor": {"pids limit"},
    "cluster": {"disk limit", "workspace"},
}


def test_a_sound_install_passes_and_contacts_nothing_but_its_canaries(stockade, internet):
    before = stockade.json("tunnel", "list")

    result = stockade("verify", "--json", timeout=150)

    rows = json.loads(result.stdout)
    expected = dict.fromkeys(NOT_OFFERED.get(lab.VARIANT, ()), "warn")
    assert {row["guarantee"]: row["status"] for row in rows if row["status"] != "pass"} == expected, rows
    assert (result.returncode, len(rows)) == (0, 20 if lab.VARIANT == "cluster" else 24)
    assert ("gVisor" in rows[1]["detail"], "crun" in rows[1]["detail"]) == (
        lab.VARIANT == "gvisor",
        lab.VARIANT == "rootless",
    )
    assert internet.connections == []
    assert [query for query in internet.resolver.queries if "canary" in str(query) or "verify" in str(query)] == []
    assert stockade.json("tunnel", "list") == before
    assert [each for each in stockade.json("sandbox", "list") if each["name"].startswith("verify-")] == []
