//! How much memory tasks may hold at once. `Workers::in_order` keeps to it for results that wait for their turn, and
//! [`admit`] for memory that a task gives back before it ends.

use std::sync::{Condvar, Mutex, PoisonError};

/// Two workers then stay within 256 MiB, and each can still expand one of JAX's 75 MiB bundles. With 64 MiB they
/// would take turns, and need twice the time.
pub const BUDGET_PER_WORKER: u64 = 80 << 20;

static HELD: Mutex<u64> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();

/// A share of the budget, until it is dropped.
pub struct Admission(u64);

/// Waits until `bytes` fit the budget of this thread's pool, or until nothing else is held.
///
/// The holder must not hand work to the pool, or it could take up a task that waits for it.
pub fn admit(bytes: u64) -> Admission {
    let budget = BUDGET_PER_WORKER * rayon::current_num_threads() as u64;
    let bytes = bytes.min(budget);
    let held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    *RELEASED.wait_while(held, |held| *held + bytes > budget).unwrap_or_else(PoisonError::into_inner) += bytes;
    Admission(bytes)
}

impl Drop for Admission {
    fn drop(&mut self) {
        *HELD.lock().unwrap_or_else(PoisonError::into_inner) -= self.0;
        RELEASED.notify_all();
    }
}
