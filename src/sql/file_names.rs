//! The text formats that a file's name implies, as `.jsonl` and `.csv.gz` do. DataFusion looks only at the last extension.

use datafusion::sql::parser::CopyToStatement;
use datafusion::sql::sqlparser::ast::Value;

pub(crate) struct NamedFormat {
    /// The word for `STORED AS`.
    pub stored_as: &'static str,
    /// Without the prefix `format.`.
    pub options: Vec<(&'static str, &'static str)>,
}

/// `None` unless `path` is named as a CSV, TSV or JSON file.
pub(crate) fn text_format_of(path: &str) -> Option<NamedFormat> {
    let name = path.to_lowercase();
    let compressions = [(".gz", "gzip"), (".zst", "zstd"), (".bz2", "bzip2"), (".xz", "xz")];
    let compressed = compressions.iter().find_map(|(end, codec)| Some((name.strip_suffix(end)?, *codec)));
    let mut options = Vec::from_iter(compressed.map(|(_, codec)| ("compression", codec)));
    let stored_as = match compressed.map_or(name.as_str(), |(rest, _)| rest).rsplit_once('.')?.1 {
        "csv" => "CSV",
        "tsv" => {
            options.push(("delimiter", "\t"));
            "CSV"
        }
        "json" | "jsonl" | "ndjson" => "JSON",
        _ => return None,
    };
    Some(NamedFormat { stored_as, options })
}

/// Adds to `copy` whatever its target's name implies, and it does not say itself.
pub(super) fn infer_format(copy: &mut CopyToStatement) {
    let Some(NamedFormat { stored_as, options }) = text_format_of(&copy.target) else { return };
    if !copy.stored_as.get_or_insert_with(|| stored_as.into()).eq_ignore_ascii_case(stored_as) {
        return;
    }
    for (name, value) in options {
        if !copy.options.iter().any(|(given, _)| given.to_lowercase().trim_start_matches("format.") == name) {
            copy.options.push((name.into(), Value::SingleQuotedString(value.into())));
        }
    }
}
