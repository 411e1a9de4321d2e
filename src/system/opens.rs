//! Learns from inotify which files are opened, by any process and by any means.

#![cfg(target_os = "linux")]

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::base::error::{Error, Result, ensure};

pub struct Opens {
    events: OwnedFd,
    /// The paths of each watched directory, from the root. A bind mount gives it several.
    directories: HashMap<i32, Vec<PathBuf>>,
    /// By directory and name, the symlinks that lead to a file. The kernel reports only where a symlink ends.
    links: HashMap<(i32, OsString), Vec<PathBuf>>,
    /// The paths of each file that is watched by itself. Hard links give it several.
    single_files: HashMap<i32, Vec<PathBuf>>,
    /// The files that have been opened, from the root.
    pub files: BTreeSet<PathBuf>,
}

impl Opens {
    /// Subdirectories are watched only if they are named too.
    pub fn watch<'a>(root: &Path, directories: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(cannot_watch)?;
        let mut opens = Self {
            events,
            directories: HashMap::new(),
            links: HashMap::new(),
            single_files: HashMap::new(),
            files: BTreeSet::new(),
        };
        for directory in directories {
            let watch = opens.add(&root.join(directory))?;
            opens.directories.entry(watch).or_default().push(directory.to_owned());
        }
        Ok(opens)
    }

    /// Watches one file, under any name that it is opened by. A file that we may not read cannot be watched, and is passed over.
    pub fn watch_file(&mut self, root: &Path, path: &Path) -> Result<()> {
        match inotify::add_watch(&self.events, root.join(path), WatchFlags::OPEN) {
            Ok(watch) => self.single_files.entry(watch).or_default().push(path.to_owned()),
            Err(Errno::ACCESS | Errno::NOENT) => {}
            Err(cause) => return Err(cannot_watch(cause).in_file(&root.join(path))),
        }
        Ok(())
    }

    /// The symlink counts as opened once the file that it leads to is, wherever that lies.
    pub fn watch_link(&mut self, root: &Path, link: &Path) -> Result<()> {
        let Ok(end) = root.join(link).canonicalize() else { return Ok(()) };
        if let Some((directory, name)) = end.parent().zip(end.file_name()) {
            let watch = self.add(directory)?;
            self.links.entry((watch, name.to_owned())).or_default().push(link.to_owned());
        }
        Ok(())
    }

    /// The directories that have been watched all along. One that was replaced meanwhile gets another watch.
    pub fn still_watched(&self, root: &Path) -> BTreeSet<PathBuf> {
        let mut watched = BTreeSet::new();
        for (&watch, paths) in &self.directories {
            watched
                .extend(paths.iter().filter(|path| self.add(&root.join(path)).is_ok_and(|now| now == watch)).cloned());
        }
        watched
    }

    fn add(&self, directory: &Path) -> Result<i32> {
        inotify::add_watch(&self.events, directory, WatchFlags::OPEN)
            .map_err(|cause| cannot_watch(cause).in_file(directory))
    }

    /// Takes in the events so far. The kernel holds only some thousands, so call it often.
    pub fn collect(&mut self) -> Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 1 << 16];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        loop {
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return Ok(()),
                Err(cause) => return Err(io::Error::from(cause).into()),
            };
            ensure!(
                !event.events().contains(ReadFlags::QUEUE_OVERFLOW),
                Io,
                "files were opened faster than they could be recorded; raise the sysctl fs.inotify.max_queued_events"
            );
            self.files.extend(self.single_files.get(&event.wd()).into_iter().flatten().cloned());
            let Some(name) = event.file_name() else { continue };
            let name = OsStr::from_bytes(name.to_bytes());
            let directories = self.directories.get(&event.wd()).into_iter().flatten();
            self.files.extend(directories.map(|directory| directory.join(name)));
            self.files.extend(self.links.remove(&(event.wd(), name.to_owned())).unwrap_or_default());
        }
    }
}

fn cannot_watch(cause: Errno) -> Error {
    let error = Error::from(io::Error::from(cause)).within("cannot watch for files that are opened");
    match cause {
        Errno::NOSPC => error.with_hint("raise the sysctl fs.inotify.max_user_watches"),
        Errno::MFILE => error.with_hint("raise the sysctl fs.inotify.max_user_instances"),
        _ => error,
    }
}
