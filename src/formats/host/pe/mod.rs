//! PE32+ programs and DLLs.

mod layout;
mod read;

pub use layout::rewrite;
pub use read::Pe;
