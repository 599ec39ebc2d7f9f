"""Compiles the modules that pyproject.toml lists into the wheel, with mypyc, if this machine can build extensions."""

import os
import shutil
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import setuptools.errors
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each compiled module is a stub that loads this one library, within which calls are direct.
LIBRARY = "sagabus._compiled"
# A warning that a newer C compiler finds in generated code is no reason to refuse an install.
_FLAGS = ["-Wno-error"]


class Hook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        # mypyc must see the same types in our dependencies as the tests did.
        return [self.config["compiler"], *self.metadata.core.dependencies] if can_compile() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="sagabus-build-"))
        if version == "editable":
            return  # a compiled module would hide every later edit of its source
        if not can_compile():
            self.app.display_warning("sagabus is not compiled: there is no working C compiler, or no Python.h.")
            return
        try:
            built = compile_modules(self.config["modules"], self._scratch)
        except (Exception, SystemExit) as error:
            shutil.rmtree(self._scratch)
            raise RuntimeError(
                "sagabus could not be compiled: see above. To install it uncompiled, and slower, set CC=false."
            ) from error
        build_data["force_include"].update({str(file): name for name, file in built.items()})
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)


def can_compile() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        (probe := Path(folder, "probe.c")).write_text("#include <Python.h>\n")
        compiler = _c_compiler()
        try:
            compiler.link_shared_object(compiler.compile([str(probe)], folder), str(probe.with_suffix(".so")))
        except setuptools.errors.CCompilerError, setuptools.errors.ExecError:
            return False
    return True


def compile_modules(patterns: list[str], scratch: Path) -> dict[str, Path]:
    """Each extension's path in the package, and the file in `scratch` that was built for it."""
    from mypyc.build import mypycify

    sources = [str(path) for pattern in patterns for path in _matching(pattern)]
    checking = [
        "--follow-imports=silent",  # the modules that stay Python may import extras, which a build does not have
        "--warn-unreachable",  # a check that the annotations rule out would be compiled into a RuntimeError
        f"--cache-dir={scratch / 'types'}",
    ]
    extensions = mypycify(
        [*checking, *sources],
        separate=[(sources, LIBRARY)],
        multi_file=True,
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "2"),
        debug_level="0",
        target_dir=str(scratch / "c"),
    )
    _mend_throw(scratch / "c" / "misc_ops.c")
    compiler = _c_compiler()
    compiler.add_include_dir(str(scratch / "c" / "sagabus"))  # mypyc puts the library's header in its package's folder

    def to_object(extension: Any, source: str) -> list[str]:
        flags = [*extension.extra_compile_args, *_FLAGS]
        return compiler.compile([source], str(scratch / "o"), include_dirs=extension.include_dirs, extra_postargs=flags)

    # setuptools would compile the files of one extension one after another, and nearly all are the library's.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        jobs = {each.name: [pool.submit(to_object, each, source) for source in each.sources] for each in extensions}
    built = {}
    for module, compiled in jobs.items():
        name = module.replace(".", "/") + sysconfig.get_config_var("EXT_SUFFIX")
        built[name] = scratch / "lib" / name
        compiler.link_shared_object([file for job in compiled for file in job.result()], str(built[name]))
    return built


def _mend_throw(runtime: Path) -> None:
    """mypyc passes an exception into what a coroutine awaits as `throw(type, value, traceback)`.

    That warns at every cancellation and timeout, and where warnings are errors it replaces them.
    """
    text, deprecated = runtime.read_text(), "(_m, type, value, traceback, NULL)"
    if text.count(deprecated) != 1:
        sys.exit("mypyc's runtime has changed. See whether hatch_build.py must still mend its `throw`.")
    runtime.write_text(text.replace(deprecated, "(_m, value, NULL)"))


def _matching(pattern: str) -> list[Path]:
    found = sorted(path for path in Path("sagabus").glob(f"{pattern}.py") if path.name != "__init__.py")
    return found or sys.exit(f'pyproject.toml: no module in sagabus/ matches "{pattern}". Take it off the list.')


def _c_compiler() -> Any:
    """The one that built this Python, or the one that `CC` names."""
    from distutils.ccompiler import new_compiler  # setuptools provides distutils, once it is imported
    from distutils.sysconfig import customize_compiler

    compiler = new_compiler()
    customize_compiler(compiler)
    compiler.set_include_dirs([sysconfig.get_path("include"), sysconfig.get_path("platinclude")])
    return compiler
