//! Names everything that a release has made public, with its type. A program written against that must still compile.

#![cfg(feature = "tools")]

use std::fmt::Debug;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kpack::{
    Archive, ArchiveEntry, ArchiveWriter, CodeObject, Compression, Destination, Error, ErrorKind, FileKind, Guard,
    InspectedFile, Options, Progress, Resolver, Result, Selection, Summary,
};

fn is_shared<T: Send + Sync>() {}
fn is_data<T: Clone + Debug + Send + Sync>() {}
fn is_tag<T: Copy + Debug + Eq + Send + Sync>() {}
fn has_default<T: Default>() {}

#[test]
fn types_keep_their_traits() {
    fn is_error<T: std::error::Error + From<std::io::Error> + 'static>() {}
    fn is_report<T: Debug + serde::Serialize>() {}
    fn is_copy<T: Copy>() {}
    is_shared::<(Archive, ArchiveWriter<std::fs::File>, Resolver, Summary)>();
    is_data::<(ArchiveEntry<'_>, CodeObject, Destination, Error, InspectedFile, Options, Selection)>();
    is_tag::<(Compression, ErrorKind, FileKind, Guard)>();
    has_default::<(Compression, Options, Resolver, Selection, Summary)>();
    is_copy::<ArchiveEntry<'_>>();
    is_error::<Error>();
    is_report::<(Summary, FileKind)>();
    let _: Result<(), std::io::Error> = Ok(());
    let _: fn() -> ExitCode = kpack::cli::main;
}

#[test]
fn enums_keep_their_variants() {
    use ErrorKind::*;
    use FileKind::*;
    let errors =
        [NotFound, Io, OutOfMemory, Malformed, Unsupported, Damaged, Refused, NoMatch, InvalidArgument, Interrupted];
    assert_eq!(errors.map(|kind| kind as usize), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    let kinds = [Fat, Packed, Bundle, Archive, CodeObject, Host];
    assert_eq!(
        serde_json::json!(kinds),
        serde_json::json!(["fat", "packed", "bundle", "archive", "code-object", "host"])
    );
    let _ = [Destination::New(PathBuf::new()), Destination::Merge(PathBuf::new()), Destination::InPlace];
    let _ = [Compression::None, Compression::Zstd(3i32)];
}

#[test]
fn archives_are_written_read_and_searched() -> Result<()> {
    let mut writer = ArchiveWriter::new(Cursor::new(Vec::new()), Compression::default())?;
    writer.add("x.so#0", "gfx942", b"code")?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, writer.finish("group", "family")?.into_inner())?;

    let archive = Archive::open(&file)?;
    let entries: Vec<(&str, &str, Option<u64>)> =
        archive.entries().map(|entry| (entry.key(), entry.arch(), entry.size())).collect();
    assert_eq!(entries, [("x.so#0", "gfx942", Some(4))]);
    assert_eq!(archive.fetch("x.so", "gfx942")?, b"code");
    for resolver in [Resolver::new(), Resolver::from_environment()] {
        let error: Error = resolver.load(b"", "x.so", 0u32, &["gfx942"]).unwrap_err();
        let hint: Option<&str> = error.hint();
        assert_eq!((error.kind(), hint), (ErrorKind::Malformed, None));
    }
    Ok(())
}

struct Silent;

impl Progress for Silent {
    fn start(&self, _total: u64) {}
    fn advance(&self, _bytes: u64) {}
    fn warn(&self, _message: &str) {}
    fn cancelled(&self) -> bool {
        false
    }
}

#[test]
fn trees_are_inspected_packed_and_slimmed() -> Result<()> {
    let tree = Path::new("testdata/install");
    let files: Vec<InspectedFile> = kpack::inspect(tree)?;
    let InspectedFile { path, kind, size, code_objects, .. } = files[0].clone();
    let CodeObject { index, arch, size: code_size, .. } = code_objects[0].clone();
    let _: (String, FileKind, u64, u32, String, u64) = (path, kind, size, index, arch, code_size);

    let mut options = Options::default();
    options.destination = Some(Destination::InPlace);
    options.selection = Selection::parse("gfx1100")?;
    options.group = Some(String::from("group"));
    options.family = None::<String>;
    options.compression = Compression::Zstd(1);
    options.keep_databases = false;
    options.strip_device_debug = false;
    options.jobs = 1usize;
    options.force = false;
    options.allow = vec![Guard::NoCode, Guard::UnknownGpu, Guard::OldRuntime, Guard::FaultyRuntime];
    options.allow.extend([Guard::IncompleteProfile, Guard::NoGpuProfile]);
    assert_eq!(options.allow[0].name(), "no-code");
    options.keep_proprietary = false;
    options.strict = true;
    options.dry_run = true;
    type Job = fn(&Path, &Options, &dyn Progress) -> Result<Summary>;
    for (job, progress) in [(kpack::pack as Job, &Silent as &dyn Progress), (kpack::slim, &())] {
        let summary = job(tree, &options, progress)?;
        let sizes: [u64; 2] = [summary.bytes_after(), summary.bytes_before()];
        assert!(sizes[0] < sizes[1]);
        assert_eq!(summary.rewritten().collect::<Vec<&str>>(), ["lib/libdemo.so"]);
        assert_eq!(summary.left_alone().chain(summary.warnings()).collect::<Vec<(&str, &str)>>(), []);
    }
    Ok(())
}
