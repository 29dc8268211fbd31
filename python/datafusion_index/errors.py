"""What the package raises, and warns with."""

import os
import sys
import traceback
import warnings


class Error(Exception):
    """The base of the family. It is itself raised when a query fails as it runs, as on a division by zero."""


class InvalidError(Error, ValueError):
    """The statement, parameter, option or setting is not valid, or the table cannot be indexed."""


class AlreadyExistsError(Error):
    """The name is taken."""


class NotFoundError(Error, LookupError):
    """The file, table, index, savepoint or commit does not exist."""


class RetryError(Error):
    """A data file changed, or another writer got in the way. Running the statement again can succeed."""


class UnwritableError(Error):
    """The index folder cannot be written."""


class DamagedError(Error):
    """A stored file is corrupt, missing or in an unknown format."""


class ClosedError(Error):
    """The connection has been closed, or was opened before the process forked."""


class IndexWarning(UserWarning):
    """The statement went on, but something needs attention, such as a damaged index."""


def _warn(message: str) -> None:
    """Warn at the line that called into the package."""
    package = os.path.dirname(__file__) + os.sep
    is_ours = [frame.f_code.co_filename.startswith(package) for frame, _ in traceback.walk_stack(sys._getframe())]
    warnings.warn(message, IndexWarning, stacklevel=[*is_ours, False].index(False) + 1)
