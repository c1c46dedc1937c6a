from types import SimpleNamespace

import pytest

from stockade.drivers.driver import ListedImage
from stockade.model import limits
from stockade.model.errors import Forbidden
from stockade.server.callers import Caller, Role
from stockade.server.sandboxes.images import Images


def test_an_image_counts_against_its_users_quota_while_it_is_still_being_built():
    stored = [ListedImage(f"tool{number}:latest", "alice", "", 0, 0) for number in range(limits.IMAGES_PER_USER - 1)]
    lifecycle = SimpleNamespace(sandboxes=None, trail=None, halt=None, snapshots=None)
    images = Images(SimpleNamespace(list=lambda: stored), lifecycle, None, None)
    alice, bob = Caller("alice", Role.USER), Caller("bob", Role.USER)
    with images.adding(alice, "last:latest"):
        with pytest.raises(Forbidden, match="image prune"), images.adding(alice, "more:latest"):
            pass
        with images.adding(alice, "tool0:latest"), images.adding(bob, "more:latest"):
            pass
    with images.adding(alice, "more:latest"):
        pass
