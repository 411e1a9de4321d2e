//! Turns what each side recorded into a verdict.

use super::cases::{LOW_BIT, Measured};
use super::install::TestedInstall;
use super::mode::Mode;
use super::report::{Comparison, SideReport, SmokeReport, Verdict};
use super::side::StepState;
use super::vendor::PATH_VARIABLES;

fn measurements(side: &SideReport) -> impl Iterator<Item = (Mode, &Measured)> {
    side.record.modes.iter().flat_map(|record| record.cases.iter().map(|case| (record.mode, case)))
}

/// `demanded` says that the user named the modes, so each of them must run.
pub fn judge(report: &mut SmokeReport, installs: &[TestedInstall], demanded: bool) {
    for number in 0..report.sides.len() {
        check_process(report, number, installs);
        check_modes(report, number, demanded);
        check_results(report, number);
    }
    compare(report);
    check_independence(report);
    explain(report, installs[0].vendor.is_nvidia);
    report.verdict = if !report.faults.is_empty() {
        Verdict::Failed
    } else if !report.not_run.is_empty() {
        Verdict::NotRun
    } else {
        Verdict::Passed
    };
}

/// Checks that a side ran to its end, on its own files and on a GPU.
fn check_process(report: &mut SmokeReport, number: usize, installs: &[TestedInstall]) {
    let SideReport { input, record, accident, .. } = &report.sides[number];
    if let Some(accident) = accident {
        report.faults.push(format!("{input}: while {}, it {accident}", record.step));
    }
    if let Some(failure) = &record.failure {
        report.faults.push(format!("{input}: while {}: {failure}", record.step));
    }
    let other = installs.get(1 - number);
    for file in &record.mapped {
        if installs[number].is_stray(file.as_ref(), other) {
            report.faults.push(format!("{input}: it mapped {file}, which is not its own"));
        }
    }
    if let Some(why) = &record.no_device {
        report.not_run.push(format!("{input}: no GPU: {why}"));
    }
}

/// Reports the modes that a side could not enter. A GPU without the fast mode is no fault.
fn check_modes(report: &mut SmokeReport, number: usize, demanded: bool) {
    let side = &report.sides[number];
    for record in &side.record.modes {
        let Some(why) = &record.message else { continue };
        let severity = if record.state == StepState::Unusable { "unusable" } else { "recoverable" };
        let message = format!("{}: no {} mode ({severity}): {why}", side.input, record.mode);
        let lacks_fast_mode = record.state == StepState::Unsupported && record.mode == Mode::Fast;
        if !lacks_fast_mode {
            report.faults.push(message);
        } else if demanded {
            report.not_run.push(message);
        } else {
            report.notes.push(message);
        }
    }
}

/// Checks that a side's results are accurate, and the same each time.
fn check_results(report: &mut SmokeReport, number: usize) {
    let side = &report.sides[number];
    for (mode, case) in measurements(side) {
        let fault = if !case.within_bound {
            match case.error {
                Some(error) => format!("is off by {error:.1e}"),
                None => "has values that are not finite".to_owned(),
            }
        } else if !case.repeats {
            "gives other bits each time".to_owned()
        } else {
            continue;
        };
        report.faults.push(format!("{}: '{}' in {mode} mode {fault}", side.input, case.name));
    }
}

fn find_case<'a>(side: &'a SideReport, mode: Mode, name: &str) -> Option<&'a Measured> {
    let (_, case) = measurements(side).find(|(other, case)| *other == mode && case.name == name)?;
    Some(case)
}

fn compare(report: &mut SmokeReport) {
    let first = &report.sides[0];
    let second = report.sides.get(1);
    for (mode, case) in measurements(first) {
        let twin = second.and_then(|second| find_case(second, mode, &case.name));
        let same_bits = twin.map(|twin| twin.digest == case.digest);
        let twin = twin.unwrap_or(case);
        if same_bits == Some(false) {
            report.faults.push(format!("'{}' in {mode} mode gives other bits than before", case.name));
        }
        let error = case.error.zip(twin.error).map(|(a, b)| a.max(b));
        let within_bound = case.within_bound && twin.within_bound;
        report.results.push(Comparison { mode, case: case.name.clone(), same_bits, error, within_bound });
    }
    if let Some(second) = second
        && report.faults.is_empty()
        && measurements(first).count() != measurements(second).count()
    {
        report.faults.push(format!("{} and {} did not run the same modes", first.input, second.input));
    }
}

/// Two sides that could not have differed have not been compared.
fn check_independence(report: &mut SmokeReport) {
    let [first, second] = &report.sides[..] else { return };
    if !report.not_run.is_empty() {
        return;
    }
    for name in PATH_VARIABLES {
        if report.environment.get(name).is_some_and(|value| !value.is_empty()) {
            report.not_run.push(format!("{name} gives both sides the same kernels; unset it"));
        }
    }
    // Two sides that have both failed to load have mapped the same files too.
    if report.faults.is_empty() && first.record.mapped == second.record.mapped {
        report.not_run.push("both sides mapped the very same files".to_owned());
    }
    if report.faults.is_empty() && report.results.iter().all(|result| result.mode == Mode::Deterministic) {
        report.not_run.push("only the fast and pedantic modes compare the libraries".to_owned());
    }
}

fn explain(report: &mut SmokeReport, is_nvidia: bool) {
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
