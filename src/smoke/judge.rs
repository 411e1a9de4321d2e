//! From what each side recorded to a verdict.

use serde::Serialize;

use super::cases::{LOW_BIT, Measured};
use super::install::Install;
use super::side::State;
use super::vendor::PATH_VARIABLES;
use super::{Mode, Report, Side};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    NotRun,
}

/// One case in one mode.
#[derive(Serialize)]
pub struct Comparison {
    pub mode: Mode,
    pub case: String,
    /// None unless two sides computed it.
    pub same_bits: Option<bool>,
    /// The worse of the sides'. None if a value is not finite.
    pub error: Option<f64>,
    pub within_bound: bool,
}

fn measurements(side: &Side) -> impl Iterator<Item = (Mode, &Measured)> {
    side.record.modes.iter().flat_map(|record| record.cases.iter().map(|case| (record.mode, case)))
}

/// `demanded` says that the user named the modes, so each of them must run.
pub fn judge(report: &mut Report, installs: &[Install], demanded: bool) {
    for (number, side) in report.sides.iter().enumerate() {
        let name = &side.input;
        let record = &side.record;
        let mut fault = |message: String| report.faults.push(format!("{name}: {message}"));
        side.accident.iter().for_each(|accident| fault(format!("while {}, it {accident}", record.step)));
        record.failure.iter().for_each(|failure| fault(format!("while {}: {failure}", record.step)));
        for file in
            record.mapped.iter().filter(|file| installs[number].is_stray(file.as_ref(), installs.get(1 - number)))
        {
            fault(format!("it mapped {file}, which is not its own"));
        }
        report.not_run.extend(record.no_device.iter().map(|why| format!("{name}: no GPU: {why}")));
        for (mode, state, why) in record.modes.iter().filter_map(|r| Some((r.mode, r.state, r.message.as_ref()?))) {
            match state {
                State::Unsupported if mode == Mode::Fast => {
                    if demanded { &mut report.not_run } else { &mut report.notes }
                        .push(format!("{name}: no {mode} mode (recoverable): {why}"))
                }
                State::Unusable => fault(format!("no {mode} mode (unusable): {why}")),
                _ => fault(format!("no {mode} mode (recoverable): {why}")),
            }
        }
        for (mode, case) in measurements(side) {
            if !case.within_bound {
                let by = case
                    .error
                    .map_or("has values that are not finite".to_owned(), |error| format!("is off by {error:.1e}"));
                fault(format!("'{}' in {mode} mode {by}", case.name));
            } else if !case.repeats {
                fault(format!("'{}' in {mode} mode gives other bits each time", case.name));
            }
        }
    }
    compare(report);
    check_independence(report);
    explain(report, installs[0].vendor.is_nvidia);
    report.verdict = match (&report.faults[..], &report.not_run[..]) {
        ([], []) => Verdict::Passed,
        ([], _) => Verdict::NotRun,
        _ => Verdict::Failed,
    };
}

fn compare(report: &mut Report) {
    let first = &report.sides[0];
    let second = report.sides.get(1);
    for (mode, case) in measurements(first) {
        let twin = second.into_iter().flat_map(measurements).find(|twin| (twin.0, &twin.1.name) == (mode, &case.name));
        let same_bits = twin.map(|(_, twin)| twin.digest == case.digest);
        let twin = twin.map_or(case, |(_, twin)| twin);
        if same_bits == Some(false) {
            report.faults.push(format!("'{}' in {mode} mode gives other bits than before", case.name));
        }
        let error = case.error.zip(twin.error).map(|(a, b)| a.max(b));
        let within_bound = case.within_bound && twin.within_bound;
        report.results.push(Comparison { mode, case: case.name.clone(), same_bits, error, within_bound });
    }
    let is_uneven = |second: &&Side| measurements(first).count() != measurements(second).count();
    if let Some(second) = second.filter(is_uneven).filter(|_| report.faults.is_empty()) {
        report.faults.push(format!("{} and {} did not run the same modes", first.input, second.input));
    }
}

/// Two sides that could not have differed have not been compared.
fn check_independence(report: &mut Report) {
    let ([first, second], []) = (&report.sides[..], &report.not_run[..]) else { return };
    for name in
        PATH_VARIABLES.into_iter().filter(|name| report.environment.get(name).is_some_and(|value| !value.is_empty()))
    {
        report.not_run.push(format!("{name} gives both sides the same kernels; unset it"));
    }
    if first.record.mapped == second.record.mapped {
        report.not_run.push("both sides mapped the very same files".to_owned());
    }
    if report.faults.is_empty() && report.results.iter().all(|result| result.mode == Mode::Deterministic) {
        report.not_run.push("only the fast and pedantic modes compare the libraries".to_owned());
    }
}

fn explain(report: &mut Report, is_nvidia: bool) {
    let has_run = |mode| report.results.iter().any(|result| result.mode == mode);
    if !is_nvidia && has_run(Mode::Pedantic) {
        report.notes.push("AMD has no pedantic mode; its default mode without atomics stands in".to_owned());
    }
    if has_run(Mode::Deterministic) && !has_run(Mode::Fast) && !has_run(Mode::Pedantic) {
        report.notes.push("the deterministic mode runs on the CPU, so no kernel of the library was tried".to_owned());
    }
    if let Some(result) = report.results.iter().find(|r| r.mode == Mode::Fast && r.case == LOW_BIT && r.within_bound) {
        let shown = if result.error == Some(0.0) {
            "kept the low bit, so TF32 was not used"
        } else {
            "lost the low bit, so TF32 was used"
        };
        report.notes.push(format!("the fast mode {shown}"));
    }
}
