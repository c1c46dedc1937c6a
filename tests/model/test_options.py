"""What cannot be made from the table of options is held equal to it here."""

import inspect

import pytest

from stockade import AsyncSandbox, InvalidInput, Sandbox
from stockade.cli.main import build_parser
from stockade.cli.running import given_options
from stockade.client.options import creation_request
from stockade.model.options import OPTIONS
from stockade.server.requests import CreateRequest, PolicyOptions
from stockade.server.sandboxes.options import check_supported

IN_API = [name for name, option in OPTIONS.items() if option.in_api]
LOCAL_ONLY = [name for name, option in OPTIONS.items() if "kubernetes" in option.unsupported]
SAMPLES = {"value": "1", "switch": True, "list": ["1"], "mapping": {"A": "1"}}


def test_the_api_and_the_update_methods_take_exactly_the_options_of_the_table():
    added = {"added_rules", "added_secrets", "added_files", "added_ports", "first_settings"}
    assert set(CreateRequest.model_fields) == {*IN_API, "background", "lease", "client_workspace", *added}
    assert all(each["description"] for each in CreateRequest.model_json_schema()["properties"].values())
    changeable = {name for name, option in OPTIONS.items() if option.changeable}
    assert set(PolicyOptions.model_fields) == changeable
    for method in (Sandbox.update, AsyncSandbox.update):
        assert set(inspect.signature(method).parameters) == {"self", *changeable}


@pytest.mark.parametrize("name", [name for name in IN_API if name != "command"])
def test_the_command_a_profile_and_the_sdk_make_the_same_valid_request(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("A", "1")
    option = OPTIONS[name]
    word, value = {"switch": "true", "mapping": "A=1"}.get(option.shape, "1"), SAMPLES[option.shape]
    if name == "secrets":
        word, value = "A@example.com", {"A@example.com": "1"}
    words = [option.flags[-1]] if option.shape == "switch" else [option.flags[-1], word]
    (tmp_path / "profile.yaml").write_text(f"{name}: {word}\n")
    ways = [given_options(build_parser("run").parse_args(["run", *words])), {"profile": "profile.yaml"}, {name: value}]
    command, profile, sdk = (CreateRequest(**creation_request(given)) for given in ways)
    assert command == profile == sdk != CreateRequest()


@pytest.mark.parametrize("name", LOCAL_ONLY)
def test_only_a_driver_that_does_not_support_an_option_refuses_it(name):
    request = CreateRequest(**{name: SAMPLES[OPTIONS[name].shape]})
    check_supported(request, "local")
    check_supported(CreateRequest(**creation_request({})), "kubernetes")
    with pytest.raises(InvalidInput, match=f"^{OPTIONS[name].flags[-1]}: .+; "):
        check_supported(request, "kubernetes")
