"""A table's columns as DuckDB and Polars would read them from its files."""

import pyarrow as pa
import pyarrow.parquet as pq

from . import _native


def annotated(table: _native.Table) -> pa.Schema:
    """DataFusion drops the marks that make 16 bytes a UUID, and a dictionary an enum of Polars with its own order."""
    schema = table.schema
    may_be_marked = any(type == pa.binary(16) or pa.types.is_dictionary(type) for type in schema.types)
    footer = table.footer() if may_be_marked else None
    if footer is None:
        return schema
    file = pq.ParquetFile(pa.BufferReader(footer), arrow_extensions_enabled=True)
    in_file = {field.name: field for field in file.schema_arrow}

    def marked(field: pa.Field) -> pa.Field:
        theirs = in_file.get(field.name, field)
        if field.type == pa.binary(16) and theirs.type == pa.uuid():
            return field.with_type(pa.uuid())
        if pa.types.is_dictionary(field.type) and theirs.metadata:
            return field.with_metadata(theirs.metadata)
        return field

    return pa.schema([marked(field) for field in schema])


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return batch if batch.schema.equals(schema, check_metadata=True) or not schema.names else batch.cast(schema)
