//! A directory to work in, and the programs that tests run there.

#[path = "../../../src/formats/clang/samples.rs"]
pub mod bundles;
mod calls;
pub mod cuda;
pub mod image;
mod library;
mod old_loader;
mod servers;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs};

pub use calls::{Call, CallKind, can_hold_calls};
pub use library::{Library, bundle, code};
pub use old_loader::{Archive, july_loader};
use serde_json::Value;
pub use servers::Server;

pub const KPACK: &str = env!("CARGO_BIN_EXE_kpack");
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}{}", self.out, self.err);
        self
    }

    /// Standard output has these words.
    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(self.out.contains(words), "no '{words}' in:\n{}{}", self.out, self.err);
        self
    }

    /// Standard error has these words.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.err.contains(words), "no '{words}' in:\n{}", self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// The mode, the time, and the content or link text of everything below a directory.
pub type Snapshot = BTreeMap<String, (u32, i64, Vec<u8>)>;

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A sandbox with the reference tree as `tree`.
    pub fn with_tree() -> Self {
        let sandbox = Self::new();
        sandbox.sh("cp -r \"$PROJECT/testdata\"/tree tree");
        sandbox
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    pub fn read(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn edit(&self, relative: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut content = self.read(relative);
        change(&mut content);
        self.write(relative, content);
    }

    pub fn size(&self, relative: &str) -> u64 {
        self.path(relative).metadata().unwrap().len()
    }

    /// A shell line to run here, in which `kpack` and `$PROJECT` are ours. Tests name their own proxies.
    fn command(&self, line: &str) -> Command {
        let path = format!("{}:{}", Path::new(KPACK).parent().unwrap().display(), env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-ec", line])
            .current_dir(self.0.path())
            .env("PATH", path)
            .env("PROJECT", PROJECT);
        command.env("no_proxy", "127.0.0.1");
        command
    }

    /// Starts a line, and returns once it has said `words` on standard error.
    pub fn start_until(&self, line: &str, words: &str) -> Child {
        let mut child = self.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|said| said.unwrap().contains(words)), "{line} has ended without saying '{words}'");
        child
    }

    pub fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let ran = Ran { status: output.status, out: text(&output.stdout), err: text(&output.stderr) };
        assert!(!ran.err.contains("panicked"), "{line}: {}", ran.err);
        ran
    }

    /// The line must succeed.
    #[track_caller]
    pub fn sh(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    /// The line must end with status 1.
    #[track_caller]
    pub fn fails(&self, line: &str) -> Ran {
        self.run(line).exits(1)
    }

    pub fn list(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn snapshot(&self, directory: &str) -> Snapshot {
        let root = self.path(directory);
        let describe = |path: PathBuf| {
            let metadata = path.symlink_metadata().unwrap();
            let content = match metadata.file_type() {
                kind if kind.is_symlink() => path.read_link().unwrap().into_os_string().into_encoded_bytes(),
                kind if kind.is_file() => fs::read(&path).unwrap(),
                _ => Vec::new(),
            };
            (
                path.strip_prefix(&root).unwrap().to_string_lossy().into_owned(),
                (metadata.mode(), metadata.mtime(), content),
            )
        };
        walkdir::WalkDir::new(&root)
            .min_depth(1)
            .into_iter()
            .map(|entry| describe(entry.unwrap().into_path()))
            .collect()
    }

    /// A digest of each file, which keeps a failed comparison readable.
    pub fn contents(&self, directory: &str) -> BTreeMap<String, String> {
        let digest = |content: &[u8]| blake3::hash(content).to_hex()[..12].to_owned();
        self.snapshot(directory).into_iter().map(|(name, (_, _, content))| (name, digest(&content))).collect()
    }
}

/// Runs a line as an ordinary user, who owns the sandbox.
pub fn as_user(s: &Sandbox, line: &str) -> Ran {
    s.write("line", format!("{line}\n"));
    s.run(
        "[ $(id -u) = 0 ] || exec bash -e line
         mkdir -p bin; cp -n $(which kpack) bin; chown -R 65534:65534 .
         PATH=$PWD/bin:/usr/bin:/bin exec setpriv --reuid=65534 --regid=65534 --clear-groups bash -e line",
    )
}

pub fn skip(why: &str) -> bool {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // The test runner hides what `eprintln!` prints.
    std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes()).unwrap();
    false
}

/// Whether a test can run. In CI, it must.
pub fn require(available: bool, what: &str) -> bool {
    assert!(available || env::var_os("CI").is_none(), "CI lacks {what}");
    available || skip(&format!("it needs {what}"))
}

pub fn has(programs: &str) -> bool {
    let is_there =
        |name| env::split_paths(&env::var_os("PATH").unwrap()).any(|directory| directory.join(name).exists());
    programs.split(' ').all(|name| require(is_there(name), name))
}

/// The committed binaries are for x86-64.
pub fn runs_testdata() -> bool {
    require(cfg!(target_arch = "x86_64"), "an x86-64 machine")
}

pub fn find(haystack: &[u8], needle: &[u8]) -> usize {
    memchr::memmem::find(haystack, needle).unwrap()
}

/// Gives each of an ELF file's note headers another type.
pub fn retype_notes(file: &mut [u8], new_type: u32) {
    const NOTE: [u8; 4] = 4u32.to_le_bytes();
    let count = usize::from(file[56]);
    for header in file[64..].chunks_mut(56).take(count).filter(|header| header[..4] == NOTE) {
        header[..4].copy_from_slice(&new_type.to_le_bytes());
    }
}
