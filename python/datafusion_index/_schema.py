"""A table's columns as DuckDB and Polars would read them from its files."""

import pyarrow as pa
import pyarrow.parquet as pq

from . import _native


def engine_schema(table: _native.Table) -> pa.Schema:
    """The table's schema, with the Polars enum metadata that DataFusion drops put back."""
    schema = table.schema
    may_lack_metadata = any(pa.types.is_dictionary(type) for type in schema.types)
    footer = table.footer() if may_lack_metadata else None
    if footer is None:
        return schema
    file = pq.ParquetFile(pa.BufferReader(footer))
    in_file = {field.name: field for field in file.schema_arrow}

    def restore(field: pa.Field) -> pa.Field:
        file_field = in_file.get(field.name, field)
        if pa.types.is_dictionary(field.type) and file_field.metadata:
            return field.with_metadata(file_field.metadata)
        return field

    return pa.schema([restore(field) for field in schema])


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return batch if batch.schema.equals(schema, check_metadata=True) or not schema.names else batch.cast(schema)
