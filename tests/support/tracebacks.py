"""pytest formats every record, and a traceback takes milliseconds. Retries log thousands that are alike."""

import logging
import traceback


class FormatOnce(logging.Filter):
    """Gives a record the text of an earlier one's traceback, if that would be the same."""

    def __init__(self) -> None:
        super().__init__()
        self._texts: dict[tuple, str] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if error is None or error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup):
            return True
        places, step = [], record.exc_info[2]
        while step:
            places.append((step.tb_frame.f_code.co_filename, step.tb_lineno, step.tb_lasti))
            step = step.tb_next
        key = *places, *traceback.format_exception_only(error)
        if key not in self._texts:
            self._texts[key] = logging.Formatter().formatException(record.exc_info)
        record.exc_text = self._texts[key]
        return True
