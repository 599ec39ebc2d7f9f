"""`sagabus forget` and `rewrap`. They have no flag for the database or a key: others can read a command line."""

from typing import Annotated

import typer
import uvloop

from sagabus.cli.options import Json, Yes, confirm
from sagabus.cli.output import counted, say, say_json
from sagabus.errors import NotFound
from sagabus.vault.vault import Vault, rows_in, spelled


def forget(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="Exactly as it was given to `seal`.")],
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Erase a subject's key from the vault at SAGABUS_VAULT_URL, so that nothing sealed for it opens again."""
    rows, subject = rows_in(None), spelled(subject)
    if rows.by_subject(subject) is None:
        raise NotFound(
            f"Nothing was erased: the vault in {rows.where} has no key for that subject. Check its spelling, capitals "
            "included. If that is right, it was forgotten already or nothing was sealed for it."
        )
    confirm(f"Erase its key from {rows.where}? That cannot be undone.", yes)
    rows.erase(subject)
    if json:
        say_json({"forgotten": True})
    else:
        say("Forgotten. Nothing that was sealed for that subject can be opened any more.")


def rewrap(json: Json = False) -> None:
    """Move the vault at SAGABUS_VAULT_URL to the first master key in SAGABUS_VAULT_KEYS."""

    async def work() -> int:
        return await Vault().rewrap()

    count = uvloop.run(work())
    if json:
        say_json({"rewrapped": count})
    elif not count:
        say("No key was moved: all are under the first key in SAGABUS_VAULT_KEYS. To rotate, put the new key first.")
    else:
        say(f"Wrapped {counted(count, 'key')} again. The vault now needs only the first master key.")
