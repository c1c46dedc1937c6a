"""The command, from its parser."""

import argparse

from reference.markdown import code, table
from stockade.cli.main import build_parser
from stockade.model.options import OPTIONS

_SHARED_BY = "stockade sandbox create"  # Other commands refer to its options, if they have them all.


def page():
    parsers = dict(_walk(build_parser()))
    shared = _options(parsers[_SHARED_BY])
    parts, shown = ["# Commands", "Each also takes `--help`. [Settings](settings.md) has the variables."], {}
    for name, parser in parsers.items():
        options = _options(parser)
        if not options and not parser.get_default("handler"):
            continue
        parts.append(f"### `{' '.join([name, *map(_usage, _positionals(parser))])}`")
        if (first := shown.setdefault((parser.get_default("handler"), parser.description), name)) != name:
            parts.append(f"The same as `{first}`.")
            continue
        said = f"{parser.description[0].upper()}{parser.description[1:].rstrip('.')}."
        if name != _SHARED_BY and all(each in options for each in shared):
            options = [each for each in options if each not in shared]
            said += f" Takes the options of `{_SHARED_BY}`."
        if name == _SHARED_BY:
            refused = [each.flags[-1] for each in OPTIONS.values() if "kubernetes" in each.unsupported]
            said += f" A cluster refuses {code(refused)}."
        if options == [("`--json`", "print JSON")]:
            options, said = [], f"{said} Takes `--json`."
        parts += [said, table(("Option", "Meaning"), options)] if options else [said]
    return "\n\n".join(parts)


def surface():
    found = {}
    for name, parser in _walk(build_parser()):
        parts = [f"{at}{'!' * _is_required(each)}" for at, each in enumerate(_positionals(parser), 1)]
        for action in _actions(parser):
            parts += [flag + "!" * action.required for flag in action.option_strings]
            parts += [f"{action.dest}:{choice}" for choice in action.choices or ()]
        found[f"command {name}"] = parts
    return found


def _walk(parser, name="stockade"):
    yield name, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from _walk(inner, f"{name} {word}")


def _actions(parser):
    kinds = (argparse._HelpAction, argparse._SubParsersAction)
    return [each for each in parser._actions if not isinstance(each, kinds) and each.help != argparse.SUPPRESS]


def _positionals(parser):
    return [each for each in _actions(parser) if not each.option_strings]


def _options(parser):
    return [
        (
            code([" ".join(filter(None, [", ".join(each.option_strings), _usage(each)]))]),
            "; ".join(filter(None, [each.help, each.required and "required"])).replace("%%", "%"),
        )
        for each in _actions(parser)
        if each.option_strings
    ]


def _is_required(action):
    return action.nargs in (None, "+")


def _usage(action):
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    forms = {0: "", None: value, "?": f"[{value}]", "+": f"{value}..."}
    return forms.get(action.nargs, f"[{value}...]")
