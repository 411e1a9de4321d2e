//! Edits the inside of one AMD code object. Every writer calls [`plan`], whether the code ends up in a bundle or in an
//! archive, so a new edit needs to be added only here, and to [`Options::edits_code`].

use crate::base::plan::Plan;
use crate::formats::amdgpu::debug;
use crate::job::Options;

/// The bytes that edits have saved, by the kind of edit.
#[derive(Clone, Copy, Default)]
pub struct Savings {
    /// What the code objects have lost by being edited, before any compression.
    pub code_edits: u64,
    /// What plain bundles and entries have lost by being compressed.
    pub compression: u64,
}

impl std::ops::AddAssign for Savings {
    fn add_assign(&mut self, other: Self) {
        self.code_edits += other.code_edits;
        self.compression += other.compression;
    }
}

/// Plans the edited code object as pieces of the old one. `None` if no edit that the user asked for makes it smaller.
pub fn plan(code: &[u8], options: &Options) -> Option<Plan> {
    if options.strips_debug() { debug::stripped(code) } else { None }
}
