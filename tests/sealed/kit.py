"""What the tests of sealed values and blobs share."""

import base64
import os
import traceback

from pydantic import BaseModel

STREET = "12 Zanzibar Terrace"


class Address(BaseModel):
    street: str


HOME = Address(street=STREET)


def new_key():
    return base64.b64encode(os.urandom(32)).decode()


def told(error):
    """All that a log or an error reporter may print of it, with the errors that it hides."""
    said = "".join(traceback.format_exception_only(error)) + repr(error)
    return said + (told(error.__context__) if error.__context__ else "")


def tampered(sealed):
    text = sealed.sealed
    return type(sealed)(sealed=text[:-1] + ("B" if text.endswith("A") else "A"))


def age(folder):
    """Makes every blob in a folder one that was put long ago."""
    for file in list(folder.glob("*/????-??-??")):
        file.rename(file.with_name("2020-01-01"))
