//! GEMM modes, and the change from one to another as a transaction.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::error::{Result, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Our own fixed-order code on the CPU.
    Deterministic,
    /// The vendor's code, with TF32 allowed.
    Fast,
    Pedantic,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Deterministic, Self::Fast, Self::Pedantic];

    pub fn parse(text: &str) -> Result<Self> {
        match text.trim_ascii() {
            "deterministic" => Ok(Self::Deterministic),
            "fast" | "cublas-fast" => Ok(Self::Fast),
            "pedantic" | "cublas-pedantic" => Ok(Self::Pedantic),
            _ => Err(error!(InvalidArgument, "'{text}' is not a GEMM mode")
                .with_hint("the modes are deterministic, fast (or cublas-fast) and pedantic (or cublas-pedantic)")),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deterministic => "deterministic",
            Self::Fast => "fast",
            Self::Pedantic => "pedantic",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Math,
    Atomics,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Math => "the math mode",
            Self::Atomics => "the atomics mode",
        })
    }
}

/// A vendor's call that failed.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub message: String,
    /// The device or the library cannot do this at all.
    pub is_unsupported: bool,
}

impl Refusal {
    pub fn new(message: String) -> Self {
        Self { message, is_unsupported: false }
    }
}

pub trait Handle {
    fn query(&self, setting: Setting) -> Result<i32, Refusal>;
    fn update(&self, setting: Setting, value: i32) -> Result<(), Refusal>;
    fn is_capturing(&self) -> Result<bool, Refusal>;
    fn math_for(&self, mode: Mode) -> i32;
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// The handle is as it was.
    Recoverable(Refusal),
    /// Only a new handle will do.
    Unusable(String),
}

/// A handle whose mode is known.
pub struct Context<H> {
    handle: H,
    /// None until the first change, since defaults differ between releases.
    mode: Option<Mode>,
    unusable: Option<String>,
}

impl<H: Handle> Context<H> {
    pub fn new(handle: H) -> Self {
        Self { handle, mode: None, unusable: None }
    }

    /// The handle, once it is in this mode.
    pub fn enter(&mut self, mode: Mode) -> Result<&H, Failure> {
        if let Some(message) = &self.unusable {
            return Err(Failure::Unusable(message.clone()));
        }
        if self.mode != Some(mode) {
            if let Err(failure) = self.change(mode) {
                if let Failure::Unusable(message) = &failure {
                    self.unusable = Some(message.clone());
                }
                return Err(failure);
            }
            self.mode = Some(mode);
        }
        Ok(&self.handle)
    }

    fn change(&self, mode: Mode) -> Result<(), Failure> {
        if self.handle.is_capturing().map_err(Failure::Recoverable)? {
            return Err(Failure::Recoverable(Refusal::new("its stream is being captured".to_owned())));
        }
        let math = self.handle.math_for(mode);
        let old_math = self.set(Setting::Math, math)?;
        // Atomics would let a rerun give other bits.
        match self.set(Setting::Atomics, 0) {
            Err(Failure::Recoverable(first)) if old_math != math => Err(self.restore(Setting::Math, old_math, first)),
            Err(failure) => Err(failure),
            Ok(_) => Ok(()),
        }
    }

    /// Returns the old value.
    fn set(&self, setting: Setting, wanted: i32) -> Result<i32, Failure> {
        let old = self.handle.query(setting).map_err(Failure::Recoverable)?;
        if old == wanted {
            return Ok(old);
        }
        let updated = self.handle.update(setting, wanted);
        let failure = match (updated, self.handle.query(setting)) {
            (Ok(()), Ok(found)) if found == wanted => return Ok(old),
            // rocBLAS reports success, and changes nothing, on a GPU without xf32.
            (Ok(()), Ok(found)) if found == old => Failure::Recoverable(Refusal {
                message: format!("not supported on this device: {setting} stays {old} when set to {wanted}"),
                is_unsupported: true,
            }),
            (Err(first), Ok(found)) if found == old => Failure::Recoverable(first),
            (Ok(()), Ok(found)) => {
                self.restore(setting, old, Refusal::new(format!("{setting} became {found} when set to {wanted}")))
            }
            (Err(first), _) | (_, Err(first)) => self.restore(setting, old, first),
        };
        Err(failure)
    }

    fn restore(&self, setting: Setting, old: i32, first: Refusal) -> Failure {
        let restored = self.handle.update(setting, old);
        let state = match self.handle.query(setting) {
            Ok(found) if found == old => return Failure::Recoverable(first),
            Ok(found) => format!("expected {old}, found {found}"),
            Err(last) => format!("expected {old}, but {}", last.message),
        };
        let why = match restored {
            Ok(()) => String::new(),
            Err(refusal) => format!("; in restoring it, {}", refusal.message),
        };
        Failure::Unusable(format!("{}; {setting} was not restored: {state}{why}", first.message))
    }
}
