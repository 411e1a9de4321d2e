//! Stops each writing command at every publishing step, by faults and by a competing change, and checks that it replaces
//! only what it saw, cleans up only its own files, changes nothing by looking, and leaves the old state or the new.
//!
//! A new command joins by a row in `ROWS`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::install::VERSIONS;
use crate::python::package;
use crate::support::*;

/// What is either old or new after `kill -9`.
#[derive(Clone, Copy, PartialEq)]
enum Atom {
    /// Everything.
    All,
    /// Each file. Any other failure undoes everything.
    File,
    /// Each file, after any failure.
    FileAlways,
    /// Everything, once the journal has been undone.
    Journal,
}

/// A shell line that prepares `w`, a command that runs there, and its atom. Inputs that stay are in `..`.
type Row = (&'static str, &'static str, Atom);

const ROWS: &[Row] = &[
    ("", "pack ../tree -o out", Atom::All),
    ("mkdir out; echo old >out/old", "pack ../tree -o out --force", Atom::All),
    ("kpack pack ../other -o out --group g", "pack ../tree -o out --merge --group g", Atom::File),
    ("cp -a ../tree out", "pack out --in-place", Atom::FileAlways),
    ("mkdir out; cp ../tree/a.so out", "pack out/a.so --in-place", Atom::FileAlways),
    ("kpack pack ../tree -o out", "unpack out --in-place", Atom::FileAlways),
    ("kpack pack ../tree -o in", "unpack in -o out", Atom::All),
    ("cp -a ../site out", "slim out --arch gfx1100 --in-place", Atom::FileAlways),
    ("cp -a ../sample out", "slim out --compress --in-place", Atom::FileAlways),
    ("cp -a ../workload/t out", "slim out --profile ../workload/p.json --in-place --force", Atom::FileAlways),
    (
        "echo old >out",
        "record ../workload/t -o out --force -- ../workload/run memory ../workload/code/1-gfx942",
        Atom::All,
    ),
    ("kpack pack ../sample -o out", "unpack out --compress --in-place", Atom::FileAlways),
    ("echo old >out", "slim ../tree/a.so --arch gfx1100 -o out --force", Atom::All),
    ("mkdir out; cp ../*.whl out", "slim out --arch gfx1100 --in-place", Atom::FileAlways),
    ("echo old >out", "slim ../image.tar --arch gfx1100 -o out --force", Atom::All),
    ("", "slim ../image --arch gfx1100 -o out", Atom::All),
    ("cp -a ../image out", "slim out --arch gfx1100 --in-place", Atom::FileAlways),
    ("mkdir -p out/d; cp ../layer.tar out/d", "slim out --arch gfx1100 --in-place --nested", Atom::FileAlways),
    ("mkdir out", "extract ../tree -o out --force", Atom::All),
    (
        "mkdir -p out/x_generic; echo >out/x_generic/old",
        "split --artifact-dir ../artifact --artifact-prefix x -o out",
        Atom::File,
    ),
    ("mkdir out", "split --artifact-dir ../other --artifact-prefix x -o out --archive", Atom::FileAlways),
    ("mkdir out", "recombine --input-shards-dir ../shards --config ../config.json -o out --force", Atom::FileAlways),
    (
        "mkdir out",
        "split-wheel --input ../demo-1-py3-none-any.whl -o out --device-package-prefix d --overlay-root demo",
        Atom::File,
    ),
    ("mkdir out", "install ../1/app --arch gfx942 --prefix out", Atom::Journal),
    ("kpack install ../1/app --arch gfx942 --prefix out", "install ../2/app --arch gfx942 --prefix out", Atom::Journal),
    ("mkdir out", "install ../shards/a --arch gfx942 --prefix out --fat --compress", Atom::Journal),
    ("kpack install ../2/app --arch gfx942 --prefix out", "uninstall --prefix out", Atom::Journal),
    ("mkdir out; echo old >out/made", "build ../project -o out", Atom::File),
    ("echo old >out", "compat kpack_tool extract ../packed/.kpack/g_gfx1100.kpack a.so#0 gfx1100 -o out", Atom::All),
    ("mkdir out", "compat bulk_unbundle ../tree/a.so -o out", Atom::File),
];

/// The user's own, though they look like ours.
const BYSTANDERS: &str = "for d in . tmp $(find out -maxdepth 0 -type d -not -empty 2>/dev/null); do \
    echo mine >$d/.kpack-tmp-notes1; done; mkdir .kpack-tmp-0123456789abcdef0123456789ab";
const SIGNALS: [i32; 5] = [libc::SIGTERM, libc::SIGINT, libc::SIGUSR1, libc::SIGALRM, libc::SIGXCPU];
const RIVAL: &str = "the rival's work";

fn inputs() -> Sandbox {
    let s = package("", "\n");
    Library::of(&["gfx942 gfx1100"]).build(&s, "tree/a.so");
    Library::of(&["gfx1100"]).build(&s, "tree/lib/b.so");
    s.write(
        "config.json",
        r#"{"primary_shard": "a", "architecture_groups": {"g": {"display_name": "", "architectures": ["gfx1100"]}}}"#,
    );
    s.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(p NONE)\nfile(WRITE ${CMAKE_BINARY_DIR}/made new)",
    );
    s.write("project/kpack.toml", "version = 1\nname = 'p'\ntargets.main = { output = 'made', into = '.' }\n");
    s.sh(&format!(
        "{VERSIONS}; (cd site; python3 -m zipfile -c ../demo-1-py3-none-any.whl *); kpack pack tree -o packed --group g
         cp -r \"$PROJECT/testdata/install\" sample; kpack extract sample --arch gfx942 --key lib/libdemo.so -o code
         mkdir sample/rocblas; mv code/lib sample/rocblas/library
         mkdir -p other/s artifact; cp tree/lib/b.so other/s/c.so; cp -a tree artifact/s
         echo s | tee {{other,artifact}}/artifact_manifest.txt; kpack split --artifact-dir artifact --artifact-prefix x_lib -o shards/a"
    ));
    let workload = crate::record::recorded();
    s.sh(&format!("cp -a '{}' workload", workload.path("").display()));
    s.sh("tar -cf layer.tar tree");
    image::Layout(&s, "image").fill(&[s.read("layer.tar")], "+gzip");
    s.sh("tar -cf image.tar -C image .");
    s
}

fn is_ours(path: &Path) -> bool {
    let is_temporary = |name: &str| name.starts_with(".kpack-tmp-") && name.len() == 39 && !name.contains("0123456789");
    path.iter().any(|name| is_temporary(name.to_str().unwrap()))
        || path.to_str().unwrap().contains(".kpack-install/work")
}

/// The digest of each file and symlink in `w`.
type Files = BTreeMap<String, String>;

struct Trial<'a> {
    s: &'a Sandbox,
    command: &'static str,
    atom: Atom,
    /// Without it, the system is one that has only plain renames, as NFS is.
    can_exchange: bool,
    old: Files,
    new: Files,
}

impl Trial<'_> {
    fn line(&self, command: &str) -> String {
        // The recorded program writes to the spool, and its steps are not ours.
        let scratch = if self.is_record() { "$OLDPWD" } else { "$PWD/tmp" };
        // A background job inherits an ignored SIGINT, and `record` leaves that ignored.
        format!("cd w; TMPDIR={scratch} exec env --default-signal=INT kpack -j1 {command}")
    }

    fn is_record(&self) -> bool {
        self.command.starts_with("record")
    }

    fn is_undone_after_failure(&self) -> bool {
        self.atom != Atom::FileAlways
    }

    fn files(&self) -> Files {
        let mut files = self.s.contents("w");
        files.retain(|name, _| !self.s.path("w").join(name).symlink_metadata().unwrap().is_dir());
        files
    }

    /// Runs the command from the old state. `disturb` gets each call that changes `w`, and the number of that.
    fn run(&self, mut disturb: impl FnMut(usize, &Call) -> Option<i32>) -> Ran {
        let w = self.s.path("w");
        let mut count = 0;
        self.s.holding_calls(&format!("rm -rf w; cp -a old w; {}", self.line(self.command)), |call| {
            if !self.can_exchange && matches!(call.kind, CallKind::Rename { has_flags: true, .. }) {
                return Some(libc::EINVAL);
            }
            if !call.path.starts_with(&w) || call.path.starts_with(w.join("..")) {
                return None;
            }
            count += 1;
            disturb(count - 1, call)
        })
    }

    fn check_old_or_new(&self, now: &Files, is_whole: bool) {
        if is_whole {
            assert!(*now == self.old || *now == self.new, "neither old nor new: {now:#?}");
        }
        // A layout has a journal until a run has finished it.
        let is_temporary = |name: &str| is_ours(name.as_ref()) || name.ends_with("/.kpack-unfinished");
        for name in now.keys().chain(self.old.keys()).filter(|name| !is_temporary(name)) {
            let is_allowed = [&self.old, &self.new].iter().any(|files| files.get(name) == now.get(name));
            assert!(is_allowed, "{name} is neither old nor new");
        }
    }

    fn check_rerun_finishes(&self) {
        let ran = self.s.run(&self.line(self.command));
        let was_done = ran.err.contains("already exists");
        assert!(ran.status.success() || was_done, "{}", ran.err);
        assert_eq!(self.files(), self.new);
    }

    fn kill(&self, step: usize) {
        let ran = self.run(|number, call| {
            if number == step {
                call.signal(libc::SIGKILL);
            }
            None
        });
        assert_eq!(ran.status.signal(), Some(libc::SIGKILL));
        // A look into a wheel expands it in `tmp` for a while.
        let snapshot = || Vec::from_iter(self.s.snapshot("w").into_iter().filter(|(name, _)| name != "tmp"));
        let before = snapshot();
        let looks = format!("{} --dry-run|verify out|inspect out|install --list --prefix out", self.command);
        // `record` has no dry run.
        let looks =
            looks.split('|').skip(usize::from(self.is_record())).map(|look| format!("({}) || true", self.line(look)));
        self.s.sh(&Vec::from_iter(looks).join("\n"));
        assert!(snapshot() == before, "looking has changed something");
        if self.atom == Atom::Journal {
            self.s.sh(&self.line("install --repair --prefix out"));
        }
        let mut now = self.files();
        now.retain(|name, _| !is_ours(name.as_ref()));
        // A directory cannot be replaced in one step without an exchange.
        if self.can_exchange || self.atom == Atom::Journal {
            self.check_old_or_new(&now, matches!(self.atom, Atom::All | Atom::Journal));
        }
        self.check_rerun_finishes();
    }

    /// A full disk, or a signal that can be caught.
    fn fail(&self, step: usize, signal: Option<i32>) {
        let ran = self.run(|number, call| match signal {
            _ if number != step => None,
            Some(signal) => {
                call.signal(signal);
                None
            }
            None => Some(libc::ENOSPC),
        });
        let now = self.files();
        assert_eq!(now.keys().find(|name| is_ours(name.as_ref())), None);
        self.check_old_or_new(&now, self.is_undone_after_failure());
        if signal.is_some() {
            assert_eq!(ran.status.signal(), signal);
        } else if ran.status.success() {
            assert_eq!(now, self.new);
        } else {
            ran.exits(1).says("No space left");
        }
        if now != self.old && now != self.new {
            self.check_rerun_finishes();
        }
    }

    /// Just before `step`, a rival writes at `path`, which the command is going to replace, remove or create.
    fn compete(&self, step: usize, path: &Path, appends: bool) {
        let mut written = None;
        let ran = self.run(|number, _| {
            if number == step {
                // File times are as coarse as the scheduler's tick.
                std::thread::sleep(std::time::Duration::from_millis(11));
                let place = if path.is_dir() && !path.is_symlink() { path.join("rival") } else { path.to_owned() };
                if !appends || place.is_symlink() {
                    let _ = fs::remove_file(&place);
                }
                let file = fs::File::options().create(true).append(true).open(&place);
                written = file.and_then(|mut file| file.write_all(RIVAL.as_bytes())).ok().map(|()| place);
            }
            None
        });
        // Its directory may not be there yet.
        let Some(written) = written else { return };
        assert!(fs::read(&written).is_ok_and(|content| content.ends_with(RIVAL.as_bytes())), "{written:?} is lost");
        let ran = ran.exits(1);
        assert!(ran.err.contains("something else has") || ran.err.contains("would replace"), "{}", ran.err);
        let mut now = self.files();
        assert_eq!(now.keys().find(|name| is_ours(name.as_ref())), None);
        let name = written.strip_prefix(self.s.path("w")).unwrap().to_str().unwrap();
        now.remove(name);
        now.extend(self.old.get_key_value(name).map(|(name, digest)| (name.clone(), digest.clone())));
        // What the rival has put in the way may keep one old file from coming back.
        if self.atom != Atom::Journal {
            self.check_old_or_new(&now, self.is_undone_after_failure());
        }
    }
}

/// The path that others see change by this call.
fn published(call: &Call) -> Option<&PathBuf> {
    let paths = match &call.kind {
        CallKind::Rename { to, .. } => vec![to, &call.path],
        CallKind::Write => Vec::new(),
        _ => vec![&call.path],
    };
    paths.into_iter().find(|path| !is_ours(path))
}

fn try_row(s: &Sandbox, (prepare, command, atom): Row, random: &mut TestRng) {
    s.sh(&format!("rm -rf w old; mkdir -p w/tmp; cd w; {prepare}\n{BYSTANDERS}; cp -a . ../old"));
    let mut trial = Trial { s, command, atom, can_exchange: true, old: Files::new(), new: Files::new() };
    trial.old = trial.files();
    for can_exchange in [true, false] {
        trial.can_exchange = can_exchange;
        let mut calls = Vec::new();
        trial
            .run(|_, call| {
                calls.push(call.clone());
                None
            })
            .exits(0);
        if can_exchange {
            trial.new = trial.files();
        }
        assert!(trial.files() == trial.new && trial.new != trial.old);
        let bystanders = trial.old.keys().filter(|name| name.ends_with("notes1") && !command.contains("--force"));
        assert!(bystanders.into_iter().all(|name| trial.new.contains_key(name)), "{command}");

        // Every step that others see, the one after each rename, and a sample of the rest.
        let is_rename =
            |step: usize| matches!(calls[step].kind, CallKind::Rename { .. }) && published(&calls[step]).is_some();
        let is_visible = |step: usize| match calls[step].kind {
            CallKind::Create => !calls[step].path.exists() || atom == Atom::Journal,
            _ => true,
        } && published(&calls[step]).is_some();
        let mut steps: BTreeSet<_> =
            (0..calls.len()).filter(|&step| is_visible(step) || (step > 0 && is_rename(step - 1))).collect();
        assert!(steps.iter().any(|&step| is_rename(step)), "{command} publishes nothing");
        steps.extend([0; 2].map(|_| random.next_u32() as usize % calls.len()));
        for step in steps {
            let call = &calls[step];
            println!("{command}: exchange {can_exchange}, step {step}: {call:?}");
            let choice = random.next_u32() as usize;
            if can_exchange || choice.is_multiple_of(2) {
                trial.kill(step);
            }
            if can_exchange {
                trial.fail(step, Some(SIGNALS[choice % SIGNALS.len()]));
            }
            if call.kind != CallKind::Remove && (can_exchange || !choice.is_multiple_of(2)) {
                trial.fail(step, None);
            }
            if let Some(path) =
                published(call).filter(|path| is_rename(step) && !path.to_str().unwrap().contains(".kpack-install"))
            {
                // Only an exchange closes the gap between the last look and the rename.
                let last_write = calls[..step].iter().rposition(|call| call.kind == CallKind::Write).unwrap();
                trial.compete(if can_exchange { step } else { last_write }, path, choice.is_multiple_of(3));
            }
        }
    }
}

#[test]
fn each_writing_command_keeps_its_promises_at_every_step() {
    if !can_hold_calls() || !has("python3 cmake make tar") {
        return;
    }
    let rows = std::sync::Mutex::new(ROWS.iter().enumerate());
    let work = || {
        let s = inputs();
        for (number, row) in std::iter::from_fn(|| rows.lock().unwrap().next()) {
            try_row(&s, *row, &mut TestRng::from_seed(RngAlgorithm::XorShift, &[number as u8 + 1; 16]));
        }
    };
    std::thread::scope(|scope| [0; 2].map(|_| scope.spawn(work)).map(|thread| thread.join().unwrap()));
}
