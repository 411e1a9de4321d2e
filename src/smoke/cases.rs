//! The inputs, the reference, and how far a result may be from it. Matrices are stored by columns.

use std::cell::OnceCell;
use std::iter::Sum;
use std::ops::Mul;

use serde::{Deserialize, Serialize};

use super::mode::Mode;

#[derive(Clone, Copy)]
pub enum Shape {
    /// `a` is m by k, and `b` is k by n.
    Product { m: usize, n: usize, k: usize },
    /// `factor * a + b`. rocBLAS keeps its GEMM kernels in files, but this one in the library itself.
    Axpy { factor: f32 },
}

pub struct Case {
    pub name: &'static str,
    pub shape: Shape,
    pub a: Vec<f32>,
    pub b: Vec<f32>,
    /// The modes in which no rounding can happen, in any order of summation.
    exact_in: &'static [Mode],
    expected: OnceCell<Expected>,
}

/// What a case's results are measured against.
struct Expected {
    /// The result of the deterministic mode.
    reference: Vec<f32>,
    /// Each value as a sum in f64.
    sums: Vec<f64>,
    /// The sum of the magnitudes of each value's terms.
    magnitudes: Vec<f64>,
}

pub const LOW_BIT: &str = "low-bit";

/// Repeatable values from -1 up to 1, with 24 bits each.
fn random(seed: &str, count: usize) -> Vec<f32> {
    let mut bytes = vec![0; count * 4];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes.as_chunks().0.iter().map(|&word| (i32::from_le_bytes(word) >> 8) as f32 / (1 << 23) as f32).collect()
}

fn integers(seed: &str, count: usize) -> Vec<f32> {
    random(seed, count).into_iter().map(|value| (value * 8.0).round()).collect()
}

pub fn all() -> [Case; 4] {
    const SIDE: usize = 64;
    let identity = (0..SIDE * SIDE).map(|at| f32::from(at % (SIDE + 1) == 0)).collect();
    let product = |m, n, k| Shape::Product { m, n, k };
    let case = |name, shape, a, b, exact_in| Case { name, shape, a, b, exact_in, expected: OnceCell::new() };
    [
        case("integers", product(35, 13, 1024), integers("a", 35 * 1024), integers("b", 1024 * 13), &Mode::ALL),
        case("random", product(64, 32, 256), random("c", 64 * 256), random("d", 256 * 32), &[]),
        // TF32 has 10 bits behind the point.
        case(
            LOW_BIT,
            product(SIDE, SIDE, SIDE),
            vec![1.0 + 2f32.powi(-12); SIDE * SIDE],
            identity,
            &[Mode::Deterministic, Mode::Pedantic],
        ),
        case("saxpy", Shape::Axpy { factor: 3.0 }, integers("x", 4099), integers("y", 4099), &Mode::ALL),
    ]
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Measured {
    pub name: String,
    /// A hash of the result's bits.
    pub digest: String,
    /// The largest distance from a sum in f64. None if a value is not finite.
    pub error: Option<f64>,
    pub within_bound: bool,
    /// The values are those of the deterministic mode.
    pub equals_reference: bool,
    /// A second run gave the same bits.
    pub repeats: bool,
}

impl Case {
    /// Each result as a sum in a fixed order, with the inputs turned into `T`.
    fn sums<T: Mul<Output = T> + Sum>(&self, to: fn(f32) -> T) -> Vec<T> {
        match self.shape {
            Shape::Product { m, n, k } => {
                let sum = |at: usize| (0..k).map(|i| to(self.a[at % m + i * m]) * to(self.b[i + at / m * k])).sum();
                (0..m * n).map(sum).collect()
            }
            Shape::Axpy { factor } => {
                self.a.iter().zip(&self.b).map(|(&a, &b)| [to(factor) * to(a), to(b)].into_iter().sum()).collect()
            }
        }
    }

    /// The result of the deterministic mode.
    pub fn reference(&self) -> Vec<f32> {
        self.sums(|value| value)
    }

    pub fn measure(&self, mode: Mode, result: &[f32], rerun: &[f32]) -> Measured {
        let terms = if let Shape::Product { k, .. } = self.shape { k } else { 2 };
        let rounding = terms as f64 * 2f64.powi(-24);
        let share = if self.exact_in.contains(&mode) {
            0.0
        } else if mode == Mode::Fast {
            rounding + 2f64.powi(-9)
        } else {
            rounding
        };
        let Expected { reference, sums, magnitudes } = self.expected.get_or_init(|| Expected {
            reference: self.reference(),
            sums: self.sums(f64::from),
            magnitudes: self.sums(|value| f64::from(value.abs())),
        });
        let errors: Vec<_> = result.iter().zip(sums).map(|(&x, sum)| (f64::from(x) - sum).abs()).collect();

        let is_finite = errors.iter().all(|error| error.is_finite());
        let largest = errors.iter().copied().fold(0.0, f64::max);
        let digest = |values: &[f32]| blake3::hash(bytemuck::cast_slice(values));
        Measured {
            name: self.name.to_owned(),
            digest: digest(result).to_hex()[..32].to_owned(),
            error: if is_finite { Some(largest) } else { None },
            within_bound: errors.iter().zip(magnitudes).all(|(error, magnitude)| *error <= share * magnitude),
            equals_reference: result == reference,
            repeats: digest(result) == digest(rerun),
        }
    }
}
