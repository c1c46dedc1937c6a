"""Which requests a cluster's warm pool serves, and how it takes failures. `tests/cluster` has it with real pods."""

import asyncio
import dataclasses
from unittest.mock import AsyncMock

import pytest

from stockade.drivers.kubernetes.spares import shape_of
from stockade.model import limits
from stockade.model.errors import InvalidInput, SandboxFailed
from stockade.model.placement import WarmPods
from stockade.model.spec import Image, Layer, Resources, SandboxSpec, VolumeMount
from stockade.server.sandboxes.warm_pool import WarmPool, specs_of
from stockade.server.settings import Settings

SPEC = SandboxSpec(Resources(1000, limits.GIB, 0, limits.GIB), Image("registry.example.com/agent:1"))


@pytest.mark.parametrize(
    "change",
    [
        {"image": Image(SPEC.image.reference, "sha256:0")},
        {"resources": dataclasses.replace(SPEC.resources, disk=limits.MIB)},
        {"env": {"JAVA_HOME": "/opt/java"}},
        {"volumes": (VolumeMount("data", "/data"),)},
        {"writable": ("/opt",)},
        {"layers": {"/tmp": (Layer("0", 1),)}},
        {"client_workspace": "/home/me/project"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_request_for_another_pod_does_not_fit(change):
    assert shape_of(dataclasses.replace(SPEC, **change)) != shape_of(SPEC)


def test_what_the_pod_does_not_show_makes_no_difference():
    asked = dataclasses.replace(SPEC, env={"A": "b"}, command=("sleep", "1"), ports=(80,), budget=5, labels={"a": "b"})
    assert shape_of(asked) == shape_of(SPEC) is not None


@pytest.mark.parametrize(
    ("entry", "said"),
    [(WarmPods(1, memory="1K"), "out of range"), (WarmPods(1, image="example.com/private"), "sandbox.nodeImages")],
)
def test_a_wrong_entry_is_named(entry, said):
    driver = AsyncMock(default_image=SPEC.image.reference)
    driver.images.find.side_effect = lambda _, reference: SPEC.image if reference == SPEC.image.reference else None
    with pytest.raises(InvalidInput, match=rf"sandbox.warmPool\[1\]: .*{said}"):
        asyncio.run(specs_of([WarmPods(2), entry], Settings.from_environment(), driver))


async def settle():
    for _ in range(50):
        await asyncio.sleep(0)


def test_a_failed_build_is_removed_and_a_spare_that_ends_is_left_to_the_creation_that_has_it(monkeypatch):
    async def scenario():
        ended, builder = asyncio.Event(), AsyncMock(shape_of=shape_of)
        builder.build_spare.side_effect = [SandboxFailed("no node"), RuntimeError(), None]
        builder.until_spare_ends = lambda _: ended.wait()
        pool = WarmPool([SPEC], builder, AsyncMock(), "")
        keeping = asyncio.create_task(pool.keep())
        await settle()
        built = [each.args[0].id for each in builder.build_spare.await_args_list]
        with pool.taking("one", SPEC, is_named=False) as spare, pool.taking("two", SPEC, is_named=False) as second:
            ended.set()
            await settle()
            assert (spare.id, second) == (built[2], None)
            assert [each.args[0] for each in builder.remove_spare.await_args_list] == built[:2]
        await settle()
        builder.remove_spare.assert_awaited_with(spare.id)
        assert keeping.cancel()

    monkeypatch.setattr(limits, "WARM_POD_RETRY_SECONDS", (0, 0))
    asyncio.run(scenario())
