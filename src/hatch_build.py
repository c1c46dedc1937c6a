"""The build hook that compiles the modules on a request's path with mypyc. It is no part of the package.

The same source runs uncompiled, more slowly: in an editable install, so that edits count, and wherever there is no
C compiler or no Python.h. `CC=false` asks for that.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PROBE = """
from setuptools import Extension, setup
open("probe.c", "w").write("#include <Python.h>")
setup(packages=[], ext_modules=[Extension("probe", ["probe.c"])], script_args=["--quiet", "build_ext"])
"""
# No library's types are read, so the result is the same whichever are installed.
_COMPILE = """
import sys
from mypyc.build import mypycify
from setuptools import setup
options = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
modules = mypycify([*options, *sys.argv[1:]], opt_level="2", debug_level="0", group_name="stockade.compiled")
setup(packages=[], ext_modules=modules, script_args=["--quiet", "build_ext", "--build-lib", "compiled"])
"""


class CompileHook(BuildHookInterface):  # type: ignore[type-arg]
    """Adds an extension module beside each of the `modules` that pyproject.toml lists."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="stockade-build-"))
        if version == "editable" or not self._run(_PROBE):
            return
        shutil.copytree(Path(self.root, "src/stockade"), self._folder / "stockade")
        if not self._run(_COMPILE, *(f"stockade/{each}.py" for each in self.config["modules"])):
            return
        compiled = self._folder / "compiled"
        build_data["force_include"] |= {str(each): str(each.relative_to(compiled)) for each in compiled.rglob("*.so")}
        build_data |= {"pure_python": False, "infer_tag": True}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)

    def _run(self, script: str, *arguments: str) -> bool:
        failed = subprocess.run([sys.executable, "-c", script, *arguments], cwd=self._folder).returncode
        if failed:
            self.app.display_warning("Stockade is installed uncompiled, so its proxy is slower: see the error above.")
        return not failed
