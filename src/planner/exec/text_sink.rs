//! `COPY` to CSV or JSON, for the columns that DataFusion's own serializers cannot print.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::arrow::json::writer::LineDelimited;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::csv::{CsvSerializer, CsvSink};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::file_format::write::BatchSerializer;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::file_format::write::orchestration::spawn_writer_tasks_and_join;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use itertools::Itertools;
use object_store::ObjectStore;

use crate::batch::Plan;
use crate::dialect::{TextFormat, has_special_values, is_json_value, json_writer, with_distinct_names};
use crate::error::bail;

/// Gives the plan of a `COPY` our sink, if its format is text and its columns need that.
pub(crate) fn with_text_sink(copy: Plan) -> Result<Plan> {
    let Some(exec) = copy.downcast_ref::<DataSinkExec>() else {
        return Ok(copy);
    };
    let (sink, fields) = (exec.sink(), exec.sink().schema().fields());
    if let Some(json) =
        fields.iter().find(|field| is_json_value(field.data_type())).filter(|_| sink.is::<ParquetSink>())
    {
        bail!(Invalid, "Parquet has no type for the JSON value {}: take it as text, with ->>", json.name());
    }
    let needs_text = |field: &FieldRef| field.data_type().is_nested() || has_special_values(field);
    if !fields.iter().any(needs_text) && fields.iter().map(|field| field.name()).all_unique() {
        return Ok(copy);
    }
    let (config, serializer, compression, level): (_, Arc<dyn BatchSerializer>, _, _) =
        if let Some(csv) = sink.downcast_ref::<CsvSink>() {
            let (options, builder) = (csv.writer_options(), csv.writer_options().writer_options.clone());
            let serializer = Csv(CsvSerializer::new().with_header(builder.header()).with_builder(builder));
            (csv.config(), Arc::new(serializer), options.compression, options.compression_level)
        } else if let Some(json) = sink.downcast_ref::<JsonSink>() {
            let options = json.writer_options();
            (json.config(), Arc::new(JsonLines), options.compression, options.compression_level)
        } else {
            return Ok(copy);
        };
    let sink = TextSink { config: config.clone(), serializer, compression: compression.into(), level };
    Ok(Arc::new(DataSinkExec::new(exec.input().clone(), Arc::new(sink), exec.sort_order().clone())))
}

struct Csv(CsvSerializer);

impl BatchSerializer for Csv {
    fn serialize(&self, batch: RecordBatch, is_first: bool) -> Result<Bytes> {
        self.0.serialize(TextFormat::Separated.convert(&batch)?, is_first)
    }
}

struct JsonLines;

impl BatchSerializer for JsonLines {
    fn serialize(&self, batch: RecordBatch, _: bool) -> Result<Bytes> {
        let mut writer = json_writer::<_, LineDelimited>(Vec::new());
        writer.write(&with_distinct_names(&batch)?)?;
        Ok(writer.into_inner().into())
    }
}

struct TextSink {
    config: FileSinkConfig,
    serializer: Arc<dyn BatchSerializer>,
    compression: FileCompressionType,
    level: Option<u32>,
}

#[async_trait]
impl FileSink for TextSink {
    fn config(&self) -> &FileSinkConfig {
        &self.config
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        demux: SpawnedTask<Result<()>>,
        files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let Self { serializer, compression, level, .. } = self;
        spawn_writer_tasks_and_join(context, serializer.clone(), *compression, *level, store, demux, files).await
    }
}

#[async_trait]
impl DataSink for TextSink {
    fn schema(&self) -> &SchemaRef {
        self.config.output_schema()
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        FileSink::write_all(self, rows, context).await
    }
}

impl DisplayAs for TextSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Debug for TextSink {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TextSink({})", self.config.original_url)
    }
}
