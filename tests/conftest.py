import contextlib
from pathlib import Path

import hypothesis
import pytest

import lab
from lab import ordinary_user, sdk
from lab.cluster import KINDS, Cluster
from lab.registry import Registry
from lab.remote import Remote

hypothesis.settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
hypothesis.settings.register_profile("fuzz", max_examples=10_000, database=None, deadline=None, print_blob=True)
hypothesis.settings.load_profile("repeatable")

# What each variant runs, beside the folder of its own name. `local` runs all but those folders.
SUITES = {
    "cluster": ("boundary", "drivers"),
    "gvisor": ("boundary", "drivers", "workspace"),
    "rootless": ("boundary", "drivers", "workspace"),
    "vm": (),
}
# Each runs only with its --cluster.
ON_ONE_CLUSTER = {"test_previous_release.py": "upgrade", "test_gvisor_pod.py": "gvisor", "test_rotation.py": "keys"}


def pytest_addoption(parser):
    parser.addoption("--variant", choices=lab.VARIANTS, default="local", help="what the sandboxes run on")
    parser.addoption("--cluster", choices=KINDS, default="usual", help="which one, with --variant cluster")


def pytest_collection_modifyitems(config, items):
    left_out = [each for each in items if not _applies(each)]
    assert all(mark.kwargs["reason"] for each in items for mark in each.iter_markers("not_on"))
    config.hook.pytest_deselected(items=left_out)
    # The cluster's own tests go last, since they end by changing the shared install's values.
    items[:] = sorted(filter(_applies, items), key=lambda each: each.path.parent.name == "cluster")


def _applies(item):
    if lab.VARIANT == "cluster" and "fresh_stockade" in item.fixturenames:  # That install is a local one.
        return False
    return not any(lab.VARIANT in mark.args for mark in item.iter_markers("not_on"))


def pytest_ignore_collect(collection_path, config):
    parts = collection_path.relative_to(Path(__file__).parent).parts
    if lab.VARIANT == "local":
        return bool(parts and parts[0] in SUITES) or None
    kind = config.getoption("cluster")
    if kind == "clients" and parts[:1] == ("proxy",):
        return None
    if parts[:1] == ("cluster",) and ON_ONE_CLUSTER.get(parts[-1], kind) != kind:
        return True
    return bool(parts and (parts[0] not in (*SUITES[lab.VARIANT], lab.VARIANT) or "local" in parts[1:])) or None


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    lab.VARIANT = config.getoption("variant")
    if lab.inside():
        return _take_on_variant()
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()  # The pytest in the lab must inherit the real descriptors.
    try:
        lab.enter()
    except lab.LabError as error:
        raise pytest.UsageError(str(error)) from error


def _take_on_variant():
    if lab.VARIANT == "gvisor":
        lab.Stockade.VARIABLES = {"STOCKADE_REQUIRE_RUNTIME": "gvisor"}
    elif lab.VARIANT == "rootless":
        ordinary_user.become()


def _fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"a skipped test counts as a failure: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(scope="session")
def session_internet():
    """The internet as it is, for fixtures that outlive one test."""
    with lab.Internet() as internet:
        yield internet


@pytest.fixture
def internet(session_internet):
    """The internet with empty logs. What the test adds to it ends with the test."""
    session_internet.clear()
    yield session_internet
    session_internet.clear()


@pytest.fixture(scope="session")
def cluster(request, session_internet):
    with Cluster(session_internet, request.config.getoption("cluster")) as running:
        yield running


@pytest.fixture(scope="session")
def stockade(request, session_internet):
    """One install that tests share."""
    on_cluster = lab.VARIANT == "cluster"
    with (
        request.getfixturevalue("cluster").install()
        if on_cluster
        else lab.Stockade(session_internet.ca_file) as install
    ):
        yield install


@pytest.fixture
def fresh_stockade(session_internet):
    """Makes installs for this test alone: `fresh_stockade(env={"STOCKADE_MAX_PIDS": "50"})`."""
    with contextlib.ExitStack() as stack:

        def make(env=None, program=None, **variables):
            install = lab.Stockade(session_internet.ca_file, {**(env or {}), **variables}, program)
            return stack.enter_context(install)

        yield make


@pytest.fixture
def new_box(stockade):
    """Makes sandboxes in the shared install through the SDK, and deletes them after the test."""
    with contextlib.ExitStack() as stack:

        def make(**options):
            box = sdk.create(stockade, **options)
            stack.callback(box.delete)
            return box

        yield make


@pytest.fixture(scope="session")
def plain_box(stockade):
    """A sandbox with no options, for tests that leave it running."""
    box = sdk.create(stockade)
    yield box
    box.delete()


@pytest.fixture(scope="session")
def remote(session_internet):
    """A second shared install, which also listens on TCP."""
    with Remote(session_internet, {"STOCKADE_MAX_SANDBOXES": "3"}) as install:
        yield install


@pytest.fixture(scope="session")
def registry(session_internet, tmp_path_factory):
    with contextlib.closing(Registry(session_internet, tmp_path_factory.mktemp("registry"))) as running:
        yield running
