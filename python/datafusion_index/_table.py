"""A table that other query engines can read."""

from typing import TYPE_CHECKING

import pyarrow as pa

from . import _native
from .errors import InvalidError

if TYPE_CHECKING:
    import polars
    import pyarrow.dataset


class Table:
    """A table whose indexes serve the filters of DuckDB, Polars and datafusion-python.

    `Connection.table` makes one. It sees new files, commits and indexes, and keeps the columns that it was made with.
    datafusion-python takes it as it is: `ctx.register_table("events", table)`.
    """

    def __init__(self, name: str, native: _native.Table) -> None:
        self.name = name
        self._native = native

    @property
    def schema(self) -> pa.Schema:
        """The columns."""
        return self._native.schema

    @property
    def last_plan(self) -> str | None:
        """The plan of the latest scan that an engine has asked for. An index in use shows as `IndexLookupExec`."""
        return self._native.last_plan

    def to_pyarrow_dataset(self) -> "pyarrow.dataset.Dataset":
        """A dataset for DuckDB, as in `duck.register("events", table.to_pyarrow_dataset())`."""
        from ._dataset import IndexedDataset

        return IndexedDataset(self._native)

    def to_polars_lazy(self) -> "polars.LazyFrame":
        """A lazy frame, whose filters and choice of columns reach the indexes."""
        from ._polars import lazy_frame

        return lazy_frame(self._native)

    def __datafusion_table_provider__(self, session: object = None) -> object:
        """Exports the table provider. datafusion-python calls this to register the table."""
        import datafusion

        major = _native.DATAFUSION_MAJOR
        # Another major version lays the provider out differently, and would crash on it.
        if datafusion.__version__.split(".")[0] != str(major):
            raise InvalidError(
                f"this datafusion-index works with datafusion {major}, and {datafusion.__version__} is installed: "
                f"run pip install 'datafusion=={major}.*'"
            )
        return self._native.provider_capsule()

    def __repr__(self) -> str:
        columns = ", ".join(f"{field.name}: {field.type}" for field in self.schema)
        return f"<datafusion_index.Table {self.name} ({columns})>"
