"""What the package raises, and warns with. PEP 249's classes come first, and ours derive from them."""

import builtins
import os
import sys
import traceback
import warnings


class Warning(builtins.UserWarning):
    """PEP 249's name for the base of our warnings."""


class Error(Exception):
    """The base of the family."""


class InterfaceError(Error):
    """The package itself has been used wrongly."""


class DatabaseError(Error):
    """A statement has failed."""


class DataError(DatabaseError):
    """A value has made a query fail as it ran, as in a division by zero or a cast."""


class OperationalError(DatabaseError):
    """A file, a store or a limit has made a statement fail."""


class IntegrityError(DatabaseError):
    """Never raised, since no constraint is enforced."""


class InternalError(DatabaseError):
    """A fault of this package, or of DataFusion."""


class ProgrammingError(DatabaseError):
    """The statement or one of its names is wrong."""


class InvalidError(ProgrammingError, ValueError):
    """The statement, parameter, option or setting is not valid, or the table cannot be indexed."""


class NotSupportedError(InvalidError):
    """DataFusion lacks this part of SQL."""


class AlreadyExistsError(ProgrammingError):
    """The name is taken."""


class NotFoundError(ProgrammingError, LookupError):
    """The file, table, index, savepoint or commit does not exist."""


class RetryError(OperationalError):
    """A data file changed, or another writer got in the way. Running the statement again can succeed."""


class UnwritableError(OperationalError):
    """The index folder or the catalog cannot be written, or the connection is read-only."""


class DamagedError(OperationalError):
    """A stored file is corrupt, missing or in an unknown format."""


class StatementTimeoutError(OperationalError, TimeoutError):
    """The statement ran past `index.statement_timeout`, and was cancelled."""


class ClosedError(InterfaceError):
    """The connection or cursor has been closed, or was opened before the process forked."""


class IndexWarning(Warning):
    """The statement went on, but something needs attention, such as a damaged index."""


def _warn(message: str) -> None:
    """Warn at the line that called into the package."""
    package = os.path.dirname(__file__) + os.sep
    is_ours = [frame.f_code.co_filename.startswith(package) for frame, _ in traceback.walk_stack(sys._getframe())]
    warnings.warn(message, IndexWarning, stacklevel=[*is_ours, False].index(False) + 1)
