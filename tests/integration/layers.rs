//! The order of the crate's modules, which `docs/architecture.md` gives.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// A module may import only from the rows above its own.
const LAYERS: &[&[&str]] = &[
    &["error", "random", "spelling"],
    &["config", "batch", "cache", "dialect", "key"],
    &["predicate"],
    &["definition"],
    &["table"],
    &["store"],
    &["kind"],
    &["runtime"],
    &["lookup"],
    &["maintain", "plan"],
    &["advisor", "distributed"],
    &["api"],
    &["sql"],
    &["session"],
    &["bindings"],
];

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files_of(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_of(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The lines of a file that are compiled into the library.
fn code_of(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    let mut code = Vec::new();
    while let Some(line) = lines.next() {
        match line {
            // Only the next line is for tests, unless it opens a module of them.
            "#[cfg(test)]" if lines.next() == Some("mod tests {") => break,
            _ => code.push(line.to_owned()),
        }
    }
    code
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    let mut allowed = BTreeSet::new();
    for layer in LAYERS {
        for module in *layer {
            let root = source_folder().join(module);
            for file in files_of(&root) {
                // More steps up than this would leave the module.
                let depth =
                    file.strip_prefix(&root).map_or(0, |own| own.iter().count() - usize::from(own.ends_with("mod.rs")));
                for line in code_of(&file) {
                    assert!(!line.contains(&"super::".repeat(depth + 1)), "{}: {line}", file.display());
                    for path in line.split("crate::").skip(1) {
                        let imported = path.split(|next: char| !next.is_alphanumeric() && next != '_').next().unwrap();
                        assert!(imported == *module || allowed.contains(imported), "{}: {line}", file.display());
                    }
                }
            }
        }
        allowed.extend(layer.iter().copied());
    }

    let lib = code_of(&source_folder().join("lib.rs"));
    let declared =
        lib.iter().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    assert_eq!(declared.collect::<BTreeSet<_>>(), allowed);
}

#[test]
fn only_the_registration_names_a_format_or_a_kind() {
    for (seam, private) in [("table", "parquet_folder"), ("kind", "ngram"), ("kind", "inverted")] {
        let own = source_folder().join(seam).join(private);
        let is_outside = |file: &PathBuf| !file.with_extension("").starts_with(&own);
        let lines = files_of(&source_folder()).into_iter().filter(is_outside).flat_map(|file| code_of(&file));
        let naming: Vec<_> = lines.filter(|line| line.contains(&format!("{private}::"))).collect();
        assert_eq!(naming.len(), 1, "{naming:?}");
    }
}
