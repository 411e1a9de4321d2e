//! The promises of "When the world moves" in `docs/commands.md`.

mod every_step;
