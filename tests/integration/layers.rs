//! The order of the crate's modules, which `docs/architecture.md` gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A module may import only from the rows above its own.
const LAYERS: &[&[&str]] = &[
    &["error", "random", "spelling", "trace"],
    &["config", "batch", "cache", "cloud", "key", "parameter"],
    &["dialect"],
    &["predicate"],
    &["definition"],
    &["table"],
    &["store"],
    &["kind"],
    &["runtime"],
    &["lookup"],
    &["maintain", "scan"],
    &["planner"],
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
    if file.ends_with("tests.rs") || file.ends_with("fuzz.rs") {
        return code;
    }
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

/// The file that `path`, such as `choose::steps::Type`, names from `folder`.
fn file_named(folder: &Path, path: &str) -> Option<PathBuf> {
    let mut parts = path.split(|next: char| !next.is_alphanumeric() && next != '_').filter(|part| !part.is_empty());
    let mut place = folder.join(parts.next()?);
    while place.is_dir() {
        place.push(parts.next()?);
    }
    Some(place.with_extension("rs")).filter(|file| file.exists())
}

#[test]
fn no_files_of_the_read_path_import_each_other_in_a_circle() {
    let mut imports = BTreeMap::new();
    for module in ["runtime", "lookup", "scan", "planner", "sql", "session"] {
        let root = source_folder().join(module);
        for file in files_of(&root) {
            let imported = |line: String| {
                let sibling = line.strip_prefix("use super::").map(|path| (file.parent().unwrap(), path));
                let (folder, path) =
                    sibling.or(line.strip_prefix(&format!("use crate::{module}::")).map(|path| (&*root, path)))?;
                Some(file_named(folder, path).unwrap_or_else(|| panic!("{}: name the file in {line}", file.display())))
            };
            imports.insert(file.clone(), code_of(&file).into_iter().filter_map(imported).collect::<Vec<_>>());
        }
    }
    // Files that import none of the others are taken away, until only circles are left.
    while let Some(leaf) = imports.keys().find(|file| imports[*file].iter().all(|other| !imports.contains_key(other))) {
        imports.remove(&leaf.clone());
    }
    assert!(imports.is_empty(), "these are in a circle, or import one: {:#?}", imports.keys());
}
