//! Our table and operator to and from bytes. Everything else goes to Ballista's own codecs.

use std::io::Cursor;
use std::sync::Arc;

use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, internal_datafusion_err, internal_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Extension, LogicalPlan};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::exec::{IndexTaskExec, Plan};
use crate::table::TaskTable;

/// No protobuf message begins with a zero byte, so ours cannot be taken for Ballista's.
const MAGIC: &[u8] = b"\0dfindex";

fn encode(schema: &SchemaRef, summary: &str, tasks: &[Bytes], buffer: &mut Vec<u8>) -> Result<()> {
    let schema = StreamWriter::try_new(Vec::new(), schema)?.into_inner()?;
    let tasks: Vec<&[u8]> = tasks.iter().map(AsRef::as_ref).collect();
    let bytes = postcard::to_allocvec(&(schema, summary, tasks))
        .map_err(|error| internal_datafusion_err!("cannot encode index tasks: {error}"))?;
    buffer.extend([MAGIC, &bytes].concat());
    Ok(())
}

/// Decodes what [`encode`] wrote. `None` if the bytes are another codec's.
fn decode(bytes: &[u8]) -> Result<Option<TaskTable>> {
    let Some(bytes) = bytes.strip_prefix(MAGIC) else {
        return Ok(None);
    };
    let (schema, summary, tasks): (&[u8], String, Vec<&[u8]>) =
        postcard::from_bytes(bytes).map_err(|error| internal_datafusion_err!("cannot decode index tasks: {error}"))?;
    let schema = StreamReader::try_new(Cursor::new(schema), None)?.schema();
    Ok(Some(TaskTable { schema, summary, tasks: tasks.into_iter().map(Bytes::copy_from_slice).collect() }))
}

/// The logical codec of a scheduler or executor.
#[derive(Debug)]
pub struct LogicalCodec(Arc<dyn LogicalExtensionCodec>);

impl LogicalCodec {
    /// Leaves other nodes, tables and file formats to `inner`, in place of Ballista's codec.
    pub fn wrapping(inner: Arc<dyn LogicalExtensionCodec>) -> Self {
        Self(inner)
    }
}

impl Default for LogicalCodec {
    fn default() -> Self {
        Self::wrapping(Arc::new(BallistaLogicalExtensionCodec::default()))
    }
}

impl LogicalExtensionCodec for LogicalCodec {
    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Result<Extension> {
        self.0.try_decode(bytes, inputs, context)
    }

    fn try_encode(&self, node: &Extension, buffer: &mut Vec<u8>) -> Result<()> {
        self.0.try_encode(node, buffer)
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match decode(bytes)? {
            Some(table) => Ok(Arc::new(table)),
            None => self.0.try_decode_table_provider(bytes, name, schema, context),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        match table.downcast_ref::<TaskTable>() {
            Some(table) => encode(&table.schema, &table.summary, &table.tasks, buffer),
            None => self.0.try_encode_table_provider(name, table, buffer),
        }
    }

    fn try_decode_file_format(&self, bytes: &[u8], context: &TaskContext) -> Result<Arc<dyn FileFormatFactory>> {
        self.0.try_decode_file_format(bytes, context)
    }

    fn try_encode_file_format(&self, buffer: &mut Vec<u8>, format: Arc<dyn FileFormatFactory>) -> Result<()> {
        self.0.try_encode_file_format(buffer, format)
    }
}

/// The physical codec of a scheduler or executor.
#[derive(Debug)]
pub struct PhysicalCodec(Arc<dyn PhysicalExtensionCodec>);

impl PhysicalCodec {
    /// Leaves other operators to `inner`, in place of Ballista's codec.
    pub fn wrapping(inner: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self(inner)
    }
}

impl Default for PhysicalCodec {
    fn default() -> Self {
        Self::wrapping(Arc::new(BallistaPhysicalExtensionCodec::default()))
    }
}

impl PhysicalExtensionCodec for PhysicalCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        match (decode(bytes)?, inputs) {
            (None, _) => self.0.try_decode(bytes, inputs, context, converter),
            (Some(TaskTable { schema, summary, mut tasks }), [input]) => {
                Ok(Arc::new(IndexTaskExec::new(input.clone(), schema, summary, tasks.pop())))
            }
            (Some(_), _) => internal_err!("IndexTaskExec needs one input"),
        }
    }

    fn try_encode(
        &self,
        node: Plan,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match node.downcast_ref::<IndexTaskExec>() {
            Some(exec) => encode(&node.schema(), &exec.summary, exec.sink.as_slice(), buffer),
            None => self.0.try_encode(node, buffer, converter),
        }
    }
}
