"""The Python names. They are read from the source, so that no framework need be installed."""

import ast
import copy
import functools
import re
from importlib.util import find_spec
from pathlib import Path

import stockade
from reference.markdown import code, table
from stockade.client.keywords import CreateOptions, ExecOptions, Server
from stockade.model import limits

_ADAPTERS = (
    "stockade.integrations.deepagents",
    "stockade.integrations.inspect_ai",
    "stockade.integrations.openai_agents",
    "stockade.integrations.pydantic_ai",
)
_KEYWORDS = (CreateOptions, ExecOptions, Server)


def page():
    parts = [
        "# SDK reference",
        "[The SDK](../guides/sdk.md) and [Agent frameworks](../guides/integrations.md) explain these. An `Async` "
        "class has the methods of its plain twin, to be awaited.",
    ]
    failures = []
    for name, node in _classes():
        if isinstance(kind := getattr(stockade, node.name, None), type) and issubclass(kind, Exception):
            failures.append((code([node.name]), code([kind.__base__.__name__]), ast.get_docstring(node)))
        elif not node.name.startswith("Async"):
            members = [_declared(each) for each in _members(node)]
            about = f"In `{name.rpartition('.')[0]}`. {ast.get_docstring(node) or ''}".strip()
            parts += [f"## {node.name}", about, "\n".join(["```python", *members, "```"])]
    keywords = [(code([each.__name__]), code(each.__annotations__)) for each in _KEYWORDS]
    parts += ["## Keyword arguments", table(("`Unpack` of", "Takes"), keywords)]
    return "\n\n".join([*parts, "## Exceptions", table(("In `stockade`", "Derives from", "Note"), failures)])


def surface():
    found = {f"keywords {each.__name__}": each.__annotations__ for each in _KEYWORDS}
    for name, node in _classes():
        kind = getattr(stockade, node.name, object)
        found[f"python {name}"] = parts = [each.__name__ for each in kind.__mro__[1:] if issubclass(each, Exception)]
        parts += [f"{at}:{field}" for at, field in enumerate(getattr(kind, "_fields", ()))]
        for member in _members(node):
            if isinstance(member, ast.AnnAssign) or issubclass(kind, Exception):
                parts.append(_name(member))
            else:
                found[f"python {name}.{_name(member)}"] = _parameters(member)
    return found


def _classes():
    for name in stockade.__all__:
        yield f"stockade.{name}", _defined(getattr(stockade, name).__module__)[name]
    for module in _ADAPTERS:
        for name in ast.literal_eval(_defined(module)["__all__"].value):
            yield f"{module}.{name}", _defined(module)[name]


@functools.cache
def _defined(module):
    return {_name(node): node for node in ast.parse(Path(find_spec(module).origin).read_text()).body}


def _name(node):
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
    return getattr(node, "name", "_")


def _members(node):
    """Users make no `Sandbox` or `Execution` themselves. Inspect's methods are Inspect's to name."""
    if node.name == "StockadeEnvironment":
        return [ast.parse("box: AsyncSandbox").body[0]]
    public = r"[a-z]\w*|__a?(enter|iter)__" + "|__init__" * (node.name not in stockade.__all__)
    found = [each for each in node.body if re.fullmatch(public, _name(each)) and _name(each) != "model_config"]
    attributes = [each for each in ast.walk(node) if isinstance(each, ast.AnnAssign)]
    texts = [
        f"{_name(each)[5:]}: {ast.unparse(each.annotation)}"
        for each in attributes
        if re.match(r"self\.[a-z]", _name(each))
    ]
    return [*ast.parse("\n".join(texts)).body, *found]


def _parameters(function):
    given = function.args
    required = len(given.args) - len(given.defaults)
    return [
        *(f"{at}:{each.arg}{'!' * (at < required)}" for at, each in enumerate(given.args) if at),
        *(
            each.arg + "!" * (default is None)
            for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
        ),
        *(["**"] if given.kwarg else []),
        *(["async"] if isinstance(function, ast.AsyncFunctionDef) else []),
    ]


def _declared(member):
    if isinstance(member, ast.AnnAssign):
        return ast.unparse(member)
    if "property" in map(ast.unparse, member.decorator_list):
        return f"{member.name}: {ast.unparse(member.returns)}"
    bare = copy.deepcopy(member)
    owner = "cls." if bare.args.args.pop(0).arg == "cls" else ""
    bare.body, bare.decorator_list = [ast.Pass()], []
    line = ast.unparse(bare).partition(":\n")[0].replace("def ", owner, 1).replace("builtins.", "")
    line = re.sub(r"(\d+ \* )?limits\.\w+", lambda found: str(eval(found[0], {"limits": limits})), line)
    said = " ".join((ast.get_docstring(member) or "").split())
    return f"{line}\n    # {said}" if said else line
