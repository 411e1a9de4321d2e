//! The script of `action.yml`, with the variables that GitHub's runner would give it.

use crate::support::*;

const ACTION: &str = "GITHUB_STEP_SUMMARY=summary bash \"$PROJECT/scripts/action.sh\"";

/// `old` and `new` each hold a wheel, and the new one has code for one more GPU.
fn two_wheels() -> Sandbox {
    let s = Sandbox::new();
    s.write("app/app-1.dist-info/WHEEL", "Tag: py3-none-any\n");
    s.write("app/app-1.dist-info/RECORD", "app/k.so,,\n");
    for (name, gpus) in [("old", "gfx1100"), ("new", "gfx1100 gfx942")] {
        Library::of(&[gpus; 3]).build(&s, "app/app/k.so");
        s.sh(&format!("mkdir {name}; cd app; zip -qr0 ../{name}/app-1-py3-none-any.whl ."));
    }
    s
}

fn summary(s: &Sandbox) -> String {
    String::from_utf8(s.read("summary")).unwrap()
}

#[test]
fn the_summary_gets_the_report_within_the_budget_and_over_it() {
    if !has("zip") {
        return;
    }
    let s = two_wheels();
    s.sh(&format!("echo earlier >summary; INPUT_OLD=old INPUT_NEW=new INPUT_MAX_GROWTH= INPUT_MAX_SIZE='1 GB' INPUT_BY=gpu {ACTION}"));
    assert!(summary(&s).starts_with("earlier\nThe download size grew"), "{}", summary(&s));
    assert!(summary(&s).contains("| <code>gfx942</code> | +"), "{}", summary(&s));
    s.fails(&format!("rm summary; INPUT_OLD=old INPUT_NEW=new INPUT_MAX_GROWTH=1% {ACTION}"))
        .prints("more than --max-growth 1%");
    assert!(summary(&s).contains("GPUs gained: gfx942") && summary(&s).contains("--max-growth 1%"));
    s.fails(&format!("INPUT_OLD=old INPUT_NEW= {ACTION}")).says("the input new is required");
}

#[test]
fn inputs_stay_text() {
    if !has("zip") {
        return;
    }
    let s = two_wheels();
    s.sh(&format!("name='--json $(touch ran) *'; mv -- new \"$name\"; INPUT_OLD=old INPUT_NEW=$name {ACTION}"));
    assert!(summary(&s).contains("GPUs gained: gfx942"));
    s.run(&format!("INPUT_OLD=old INPUT_NEW=old INPUT_BY='gpu --html ran' {ACTION}")).exits(2).prints("invalid value");
    assert!(!s.path("ran").exists());

    let action = std::fs::read_to_string(format!("{PROJECT}/action.yml")).unwrap();
    let script = std::fs::read_to_string(format!("{PROJECT}/scripts/action.sh")).unwrap();
    for line in action.lines().filter(|line| line.contains("${{")) {
        let variable = line.trim().split(':').next().unwrap();
        assert!(variable.starts_with("INPUT_") && script.contains(variable), "{line}");
    }
}
