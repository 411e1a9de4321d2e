//! `install` and `uninstall`: host code and only some GPUs' device code, as one transaction.
//!
//! An install lists what its `sources` offer, `choose`s among the offers, `fetch`es the chosen ones into a work
//! directory, makes `fat` binaries if asked, `merge`s their files into a new `receipt`, works out the `changes` to the prefix, and makes them in a
//! `transaction`. Start reading at `run.rs`, which calls these steps in order.

mod changes;
mod choose;
mod fat;
mod fetch;
mod fit;
mod gpus;
mod http;
mod journal;
mod merge;
mod options;
mod parents;
mod proxy;
mod run;
mod runtimes;
mod sources;
mod stage;
mod transaction;
mod uninstall;

pub use options::{InstallOptions, InstallOutcome};
pub use run::install;
pub use transaction::{Repair, look, open};
pub use uninstall::uninstall;
