//! PE32+ programs and DLLs.

mod layout;
mod read;

pub use layout::rewrite;
pub use read::Pe;

const MARKER_SECTION: &[u8; 8] = b".kpackrf";
