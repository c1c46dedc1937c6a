import os
from urllib.parse import urlsplit

import pytest

from lab import sdk
from lab.patching import patched
from lab.visitor import PORT, SERVING, visit
from lab.waiting import eventually
from stockade import StockadeError


def test_each_port_has_a_loopback_address_of_its_own(new_box):
    hosts = [urlsplit(each["url"]).hostname for each in new_box(ports=[8000, 8001]).info()["ports"]]
    assert len(set(hosts)) == 2
    assert all(host.startswith("127.") and host != "127.0.0.1" for host in hosts)


@pytest.mark.slow
def test_lives_that_end_well_or_badly_leave_nothing_behind(fresh_stockade, leftovers, tmp_path):
    install = fresh_stockade(patched(tmp_path, "from stockade.model import limits; limits.SPARE_SECONDS = 3"))

    def live():
        box = sdk.create(install, allow=["api.example.com"], volumes=["data:/data"], writable=["/usr/share"], **SERVING)
        eventually(box.logs)
        assert visit(box.url(PORT))[0] == 200
        assert box.exec("curl -s https://api.example.com/; sleep 600 &", terminal=(24, 80)).exit_code == 0
        assert box.exec("sleep 600", timeout=0.1).timed_out
        box.stop()
        box.start()
        box.delete()
        for options in ({"command": ["absent"]}, {"writable": ["/usr/absent"]}):
            with pytest.raises(StockadeError):
                sdk.create(install, labels={"fails": "yes"}, ports=[PORT], **options)
        install.ok("sandbox", "delete", "--label", "fails=yes")

    def descriptors():
        status = install.json("server", "status")
        folders = [f"/proc/{pid}/fd" for pid in (status["pid"], *status["workers"])]
        links = [os.path.realpath(each.path) for folder in folders for each in os.scandir(folder)]
        return sum("stockade.db" not in each for each in links)  # The pool of connections has a bound of its own.

    live()
    live()
    eventually(lambda: leftovers(install) == [])  # The spares too.
    before = max(descriptors() for _ in range(3))
    for _ in range(4):
        live()
    eventually(lambda: descriptors() <= before and leftovers(install) == [], seconds=10)
