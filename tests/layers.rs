//! A module imports only from lower layers, and within its layer only along the arrows of `docs/architecture.md`.

use std::collections::BTreeSet;
use std::path::Path;

/// A module, its layer, and the modules of that layer that it may use.
const MODULES: &[(&str, u8, &[&str])] = &[
    ("error", 0, &[]),
    ("limits", 0, &[]),
    ("progress", 0, &["error"]),
    ("bytes", 0, &["error", "limits"]),
    ("message_pack", 0, &["limits"]),
    ("plan", 0, &["error"]),
    ("target", 0, &["error"]),
    ("process", 0, &[]),
    ("workers", 1, &[]),
    ("files", 1, &["workers"]),
    ("marker", 2, &[]),
    ("archive", 2, &["marker"]),
    ("bundle", 2, &[]),
    ("host", 2, &["marker"]),
    ("content", 2, &["archive", "bundle", "host", "marker"]),
    ("database", 2, &[]),
    ("restore", 3, &[]),
    ("loader", 3, &[]),
    ("job", 3, &["scan"]),
    ("slim", 3, &["job", "loader", "scan"]),
    ("unpack", 3, &["job", "loader", "restore", "scan"]),
    ("scan", 3, &["loader"]),
    ("inspect", 3, &["loader", "scan"]),
    ("pack", 3, &["job", "loader", "restore", "scan"]),
    ("verify", 3, &["loader"]),
    ("artifact", 4, &[]),
    ("install", 4, &["artifact"]),
    ("wheel", 4, &[]),
    ("recipe", 4, &["install", "wheel"]),
    ("smoke", 4, &[]),
    ("api", 5, &[]),
    ("capi", 5, &[]),
    ("cli", 5, &[]),
    ("internals", 5, &["capi"]),
];

/// Lower layers that a module must not use all the same.
const FORBIDDEN: &[(&str, &[&str])] = &[
    // A mistake in our parsers must not approve itself.
    ("verify", &["host", "content"]),
    // The C library is built without these.
    ("loader", &["bundle", "content", "files", "host", "plan", "workers"]),
    ("capi", &["bundle", "content", "files", "host", "plan", "workers"]),
    // Formats take slices and writers, never paths.
    ("archive", &["files"]),
    ("bundle", &["files"]),
    ("content", &["files"]),
    ("host", &["files"]),
];

/// The modules that a source names after `crate::`, outside its tests.
fn imports(source: &str) -> BTreeSet<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let paths = code.split("crate::").skip(1).map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap(),
        None => rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap(),
    });
    let words = paths.flat_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.filter(|word| MODULES.iter().any(|(name, ..)| name == word)).collect()
}

#[test]
fn the_scanner_sees_both_forms_of_import() {
    assert_eq!(imports("use crate::{host, plan::Plan};\ncrate::cli::main(); bundle"), ["cli", "host", "plan"].into());
}

#[test]
fn modules_keep_to_their_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let find =
        |name: &str| MODULES.iter().find(|module| module.0 == name).unwrap_or_else(|| panic!("{name} has no layer"));
    for path in
        walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file())
    {
        let module = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) || path.ends_with("tests.rs") {
            continue;
        }
        let (&(_, layer, arrows), source) = (find(module), std::fs::read_to_string(&path).unwrap());
        for used in imports(&source).into_iter().filter(|used| *used != module) {
            let forbidden = FORBIDDEN.iter().any(|(name, others)| *name == module && others.contains(&used));
            assert!((find(used).1 < layer || arrows.contains(&used)) && !forbidden, "{} uses {used}", path.display());
        }
        let outside = [
            ("goblin::", &["verify", "internals"][..]),
            ("clap::", &["cli"]),
            ("anyhow::", &["cli"]),
            ("println!", &[]),
        ];
        for (name, users) in outside {
            assert!(users.contains(&module) || !source.contains(name), "{} uses {name}", path.display());
        }
    }
}
