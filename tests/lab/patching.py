"""An install whose processes run changed code. The product itself has no switch that weakens it."""

import os
import textwrap


def patched(folder, source, programs=("stockade.server", "stockade.proxy.")):
    """Variables under which the server and its workers, or other `programs`, run `source` before they start."""
    folder.mkdir(exist_ok=True)
    guard = f"import sys\nif any(each.startswith({programs!r}) for each in sys.orig_argv):\n"
    (folder / "sitecustomize.py").write_text(guard + textwrap.indent(textwrap.dedent(source), "    "))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}
