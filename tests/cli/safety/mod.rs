//! The promises of "What you can rely on" in `docs/reference/files.md`.

mod code;
mod every_step;
mod memory;
mod rivals;
mod users;
mod waits;
