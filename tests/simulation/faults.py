"""The broker catches its own faults and logs them, so a test must look in the log."""

import logging
from contextlib import contextmanager


class _Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.records = []

    def emit(self, record):
        if record.levelno == logging.ERROR:  # CRITICAL is a failed sync, which stops the broker.
            self.records.append(record)


@contextmanager
def no_errors_logged():
    logger, errors = logging.getLogger("leveret"), _Errors()
    before = (logger.level, logger.propagate, logger.handlers)
    logger.setLevel(logging.ERROR)
    logger.propagate, logger.handlers = False, [errors]
    try:
        yield
    finally:
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]
        for record in errors.records[:1]:
            raise AssertionError(record.getMessage()) from record.exc_info and record.exc_info[1]
