import pytest

from lab.waiting import eventually

pytestmark = pytest.mark.slow


def test_old_records_are_pruned_and_the_chain_still_verifies(fresh_stockade):
    install = fresh_stockade(STOCKADE_AUDIT_RETENTION="3s")
    install.sh("curl -s https://api.example.com/old", "--allow", "api.example.com")
    assert "/old" in {each.get("path") for each in install.audit()}
    eventually(lambda: "/old" not in {each.get("path") for each in install.audit()})
    assert "audit.prune" in {each.get("action") for each in install.audit()}
    assert install.json("audit", "verify")["ok"]

    install.ok("server", "stop")
    install.env["STOCKADE_AUDIT_RETENTION"] = "90d"
    install.sh("curl -s https://api.example.com/new", "--allow", "api.example.com")
    records = install.audit()
    assert records[0]["seq"] > 1
    assert "/new" in {each.get("path") for each in records}
    assert install.json("audit", "verify")["records"] == len(records)


def test_a_retention_with_no_unit_is_refused(fresh_stockade):
    assert (
        "did not start: STOCKADE_AUDIT_RETENTION"
        in fresh_stockade(STOCKADE_AUDIT_RETENTION="90")("sandbox", "list").stderr
    )
