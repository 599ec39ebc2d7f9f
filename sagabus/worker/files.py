"""The process's limit on open files. Each partition's state store holds several, so the usual 1,024 is soon reached."""

import contextlib
import errno
import os
import resource

from sagabus.errors import Refused

# What macOS grants, though it calls the hard limit infinite.
_MOST_ON_MACOS = 10240


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in hard, max(soft, _MOST_ON_MACOS):
        with contextlib.suppress(ValueError, OSError):
            return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def is_out_of_files(error: BaseException) -> bool:
    """By its text, which is all that RocksDB passes on."""
    return os.strerror(errno.EMFILE) in str(error)


def out_of_files(what: str) -> Refused:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return Refused(
        f"{what} needs a file, and this process has reached its limit of {soft:,} open files. Raise the hard limit "
        "(`ulimit -n`, LimitNOFILE in systemd, `--ulimit nofile` in Docker), or run fewer services in a process."
    )
