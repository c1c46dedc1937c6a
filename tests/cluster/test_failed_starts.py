"""A sandbox that cannot start says why."""

import pytest

pytestmark = pytest.mark.slow


def failure(stockade, *options):
    result = stockade("run", "--rm", *options, "--", "echo", "it ran")
    assert (result.returncode, result.stdout) == (125, "")
    return result.stderr


def test_a_node_without_nf_tables_runs_the_platform_and_no_sandbox(stockade, cluster):
    with cluster.without_nf_tables():
        assert "this node lacks nf_tables" in failure(stockade)
    assert stockade.sh("echo it ran").stdout == "it ran\n"


def test_an_image_that_no_node_can_get(stockade):
    assert "the node has no copy" in failure(stockade, "--image", "missing.example.com/tools:v1")


def test_a_pod_that_fits_on_no_node(stockade, cluster):
    cluster.kubectl("cordon", "stockade")
    try:
        assert "its pod cannot be scheduled" in failure(stockade)
    finally:
        cluster.kubectl("uncordon", "stockade")


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        (("--mount", "/srv"), "sandbox cp"),
        (("--image", "host"), "leave --image out"),
        (("--pids", "50"), "podPids"),
        (("--from", "base"), "there is no snapshot"),
    ],
)
def test_what_only_one_machine_has_is_refused_with_the_way_round(stockade, options, fix):
    assert fix in failure(stockade, *options)


def test_a_pull_that_reaches_no_registry_fails(stockade):
    result = stockade("image", "pull", "missing.example.com/tools:v2")
    assert (result.returncode, result.stdout, "nothing was fetched" in result.stderr) == (1, "", True)
