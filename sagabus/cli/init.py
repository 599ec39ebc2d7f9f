"""`sagabus init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sagabus.cli.options import Json
from sagabus.cli.output import counted, say, say_json
from sagabus.errors import BadInput, Refused

_PACKAGE = Path(__file__).parents[1]


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")], json: Json = False) -> None:
    """Copy the example shop, with a README and a test, into a folder. Nothing is ever overwritten."""
    files = {folder / name: source for name, source in _sources().items()}
    if taken := [str(target) for target in files if os.path.lexists(target)]:
        others = f" and {counted(len(taken) - 1, 'other file')}" if taken[1:] else ""
        raise Refused(f"Nothing was written, because it would overwrite {taken[0]}{others}. Choose another folder.")
    try:
        for parent in sorted({target.parent for target in files}):
            parent.mkdir(parents=True, exist_ok=True)
        for target, source in files.items():
            with target.open("xb") as file:
                file.write(source.read_bytes())
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be written: {error.strerror}. Choose another folder.") from None
    if json:
        return say_json({"files": list(files)})
    say(f"Wrote {counted(len(files), 'file')} to {folder}. Run the shop with:")
    say(f"  cd {shlex.quote(str(folder))} && sagabus dev consumers --load 200")


def _sources() -> dict[Path, Path]:
    # A wheel holds the example within the package; a checkout has it at the top.
    example = _PACKAGE / "example" if (_PACKAGE / "example").is_dir() else _PACKAGE.parent
    shop = [path for package in ("schemas", "consumers") for path in sorted((example / package).glob("*.py"))]
    starter = {Path(name): _PACKAGE / "cli" / "starter" / name for name in ("README.md", "test_checkout.py")}
    return starter | {path.relative_to(example): path for path in shop}
