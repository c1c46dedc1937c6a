"""An option that takes one value is given once. Every command is tried, so a new one is covered by itself."""

import argparse

import pytest

from stockade.cli.main import build_parser
from stockade.cli.parsing import Parser


def options_with_values(parser, words=()):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from options_with_values(inner, (*words, name))
        elif action.option_strings and action.nargs != 0:
            yield words, action


def complaint(parser, words, capsys):
    try:
        parser.parse_known_args(words)
    except SystemExit as stop:
        assert stop.code in (2, 125)
    return capsys.readouterr().err


def test_every_option_either_adds_up_or_is_refused_the_second_time(capsys):
    parser, refused = build_parser(), set()
    for words, action in options_with_values(parser):
        value = next(iter(action.choices or ["7"]))
        once = [*words, action.option_strings[0], value]
        name = action.option_strings[-1]

        assert "twice" not in complaint(parser, once, capsys)
        said = complaint(parser, [*once, f"{name}={value}"], capsys)

        if isinstance(action, argparse._AppendAction):
            assert "twice" not in said
        else:
            assert f"{name} is given twice" in said, once
            refused.add(" ".join((*words, name)))
    assert {"run --policy", "run --workspace", "credential set --ttl", "token create --user"} <= refused


def test_an_option_is_not_given_once_before_a_subcommand_and_again_after_it(capsys):
    parser = Parser()
    parser.add_argument("--since")
    parser.add_subparsers().add_parser("inner").add_argument("--since")

    assert complaint(parser, ["inner", "--since", "1"], capsys) == ""
    assert "--since is given twice" in complaint(parser, ["--since", "1", "inner", "--since", "2"], capsys)


@pytest.mark.slow
def test_the_command_line_still_overrides_a_profile(stockade, tmp_path):
    (profile := tmp_path / "profile.yaml").write_text("workdir: /usr\n")

    assert stockade.sh("pwd", "--profile", profile, "-w", "/tmp").stdout == "/tmp\n"
    refused = stockade.sh("pwd", "--profile", profile, "-w", "/tmp", "--workdir", "/etc")
    assert (refused.returncode, refused.stdout) == (125, "")
