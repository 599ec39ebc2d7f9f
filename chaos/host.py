"""`sagabus` on a host whose clock and disk can be spoiled from outside, through the file that CHAOS_HOST names."""

import json
import logging
import os
import resource
import threading
import time
from pathlib import Path

from sagabus.cli import main

_true_time = time.time
_skew = 0.0


def _obey(orders: Path) -> None:
    global _skew
    while True:
        host = json.loads(orders.read_text())
        _skew = host["skew"]
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (host["file_limit"] or hard, hard))
        time.sleep(0.25)


def _is_news(record: logging.LogRecord) -> bool:
    return not (record.exc_info and str(record.exc_info[1]).startswith("planned"))


if __name__ == "__main__":
    time.time = lambda: _true_time() + _skew
    threading.Thread(target=_obey, args=(Path(os.environ["CHAOS_HOST"]),), daemon=True).start()
    logging.getLogger("sagabus").addFilter(_is_news)
    main()
