//! One library's run, in a process of its own. It saves its record before each step, so that a crash or a hang
//! leaves what was known until then.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::blas::{Blas, Session};
use super::cases::{self, Measured};
use super::mode::{Context, Failure, Mode, Refusal};
use super::vendor::BlasVendor;
use crate::base::error::{InFile, Result};

#[derive(Default, Serialize, Deserialize)]
pub struct SideRecord {
    /// What the process was doing last.
    pub step: String,
    pub device: Option<String>,
    /// Why there is no device.
    pub no_device: Option<String>,
    /// Why the process stopped early.
    pub failure: Option<String>,
    pub modes: Vec<ModeRecord>,
    pub mapped: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ModeRecord {
    pub mode: Mode,
    pub state: StepState,
    pub message: Option<String>,
    pub cases: Vec<Measured>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    Entered,
    /// The device lacks the mode. That is recoverable too, and no fault of the library's.
    Unsupported,
    Recoverable,
    Unusable,
}

pub const DONE: &str = "ending";

struct SideRunner<'a> {
    record: SideRecord,
    path: &'a Path,
}

/// Failures of the library go into the record at `record`.
pub fn run(library: &Path, vendor: &'static BlasVendor, modes: &[Mode], record: &Path) -> Result<()> {
    let mut side = SideRunner { record: SideRecord::default(), path: record };
    match side.run(library, vendor, modes) {
        Ok(()) => side.record.step = DONE.to_owned(),
        Err(refusal) => side.record.failure = Some(refusal.message),
    }
    side.save().in_file(record)
}

impl SideRunner<'_> {
    fn run(&mut self, library: &Path, vendor: &'static BlasVendor, modes: &[Mode]) -> Result<(), Refusal> {
        self.begin("loading the library".to_owned());
        let blas = Blas::load(library, vendor)?;
        self.begin("looking for a GPU".to_owned());
        let device = match blas.device() {
            Ok(device) => device,
            Err(refusal) => {
                self.record.no_device = Some(refusal.message);
                return Ok(());
            }
        };
        self.record.device = Some(device.name.clone());
        self.begin("creating a handle".to_owned());
        let mut context = Context::new(Session::new(&blas, &device)?);
        let cases = cases::all();
        for &mode in modes {
            self.begin(format!("changing to {mode} mode"));
            let entered = context.enter(mode);
            let (state, message) = match entered.as_ref().err().cloned() {
                None => (StepState::Entered, None),
                Some(Failure::Recoverable(why)) if why.is_unsupported => (StepState::Unsupported, Some(why.message)),
                Some(Failure::Recoverable(why)) => (StepState::Recoverable, Some(why.message)),
                Some(Failure::Unusable(why)) => (StepState::Unusable, Some(why)),
            };
            let position = self.record.modes.len();
            self.record.modes.push(ModeRecord { mode, state, message, cases: Vec::new() });
            let Ok(session) = entered else { continue };
            for case in &cases {
                self.begin(format!("computing '{}' in {mode} mode", case.name));
                let compute =
                    || if mode == Mode::Deterministic { Ok(case.reference()) } else { session.compute(case, mode) };
                let result = compute()?;
                let rerun = compute()?;
                self.record.modes[position].cases.push(case.measure(mode, &result, &rerun));
            }
        }
        self.begin("destroying the handle".to_owned());
        Ok(())
    }

    fn begin(&mut self, step: String) {
        self.record.step = step;
        // If this step cannot be saved, the last one cannot either, and that is reported.
        let _ = self.save();
    }

    fn save(&mut self) -> std::io::Result<()> {
        let maps = String::from_utf8_lossy(&fs::read("/proc/self/maps")?).into_owned();
        let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        self.record.mapped.extend(files.filter(|path| Path::new(path).is_file()).map(str::to_owned));
        let draft = self.path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&self.record)?)?;
        fs::rename(draft, self.path)
    }
}
