//! `diff`

use serde_json::json;

use super::*;

/// Two releases, as the trees `old` and `new` and as wheels. The second has other GPUs, and another hash in a name.
fn releases() -> Sandbox {
    let s = Sandbox::new();
    for (root, version, hash, gpus) in
        [("old", "1.0", "0123abcd", "gfx906 gfx942"), ("new", "1.1", "ffff0000", "gfx942 gfx950 gfx1100")]
    {
        Library::of(&[gpus; 3]).build(&s, &format!("{root}/x/libk-{hash}.so.{version}"));
        s.write(&format!("{root}/x/same.py"), "pass");
        list_package(&s, root, "x", version);
        zip(&s, root, &format!("x-{version}.whl"));
    }
    s
}

#[test]
fn the_first_lines_give_the_growth_its_cause_and_the_lost_gpus() {
    if !has("zip") {
        return;
    }
    let s = releases();
    let out = s.sh("kpack diff x-1.0.whl x-1.1.whl").out;
    let lines = Vec::from_iter(out.lines());
    assert!(
        lines[0].starts_with("The download size grew by")
            && lines[1].starts_with("Main cause: new code for gfx1100, gfx950"),
        "{out}"
    );
    assert_eq!(lines[2..4], ["GPUs lost: gfx906.", "GPUs gained: gfx1100, gfx950."]);

    let report = s.sh("kpack diff x-1.0.whl x-1.1.whl --json").json();
    assert_eq!(
        [&report["old"], &report["new"], &report["measure"]],
        [&json!(s.size("x-1.0.whl")), &json!(s.size("x-1.1.whl")), &json!("download")]
    );
    assert_eq!(report["gpus"], json!({"lost": ["gfx906"], "gained": ["gfx1100", "gfx950"]}));

    let sizes = [s.size("old/x/libk-0123abcd.so.1.0"), s.size("new/x/libk-ffff0000.so.1.1")];
    let row = json!([{"labels": ["x/libk-ffff0000.so.1.1"], "old": sizes[0], "new": sizes[1]}]);
    for inputs in ["old new", "x-1.0.whl new", "- x-1.1.whl --size unpacked <x-1.0.whl"] {
        assert_eq!(s.sh(&format!("kpack diff {inputs} --json")).json()["rows"], row, "{inputs}");
    }
    let by_gpu = &s.sh("kpack diff old new --by gpu --json").json()["rows"];
    assert_eq!(by_gpu[1], json!({"labels": ["gfx906"], "old": 27000, "new": 0}));
    assert!(!by_gpu.to_string().contains("gfx942"));
    s.sh("kpack diff new old").prints("shrank by").prints("removed code for gfx1100, gfx950");
    s.sh("kpack diff old x-1.0.whl").prints("The unpacked size is unchanged");
    s.fails("kpack diff old absent").says("absent");
}

#[test]
fn a_gpu_is_the_cause_even_if_a_trace_of_its_code_remains() {
    let s = Sandbox::new();
    Library::of(&["gfx906 gfx942"; 120]).build(&s, "old/x.so");
    Library::of(&["gfx942"; 120]).build(&s, "new/x.so");
    for root in ["old", "new"] {
        Library::of(&["gfx906"]).build(&s, &format!("{root}/small.so"));
    }
    let run = s.sh("kpack diff old new").prints("Main cause: removed code for gfx906");
    assert!(!run.out.contains("GPUs lost"));
}

#[test]
fn other_causes_are_named_as_closely_as_they_can_be() {
    let s = Sandbox::new();
    for (root, flags) in [("old", "-shared"), ("debug", "-shared -g3")] {
        Library { flags, ..Library::of(&["gfx942"]) }.build(&s, &format!("{root}/x.so"));
        s.write(&format!("{root}/y"), "");
    }
    s.sh("kpack diff old debug").prints("Main cause: host debug information in x.so");
    s.sh("cp -r old one; seq 999 >one/data; kpack diff old one").prints("Main cause: the new file data (+3.89 kB)");
    s.sh("cp -r one many; seq 998 | tee many/b >many/c; kpack diff old many")
        .prints("data and smaller files, 3 new files in all");
}

#[test]
fn budgets_fail_only_when_they_are_exceeded_and_the_report_is_still_printed() {
    let s = Sandbox::new();
    s.write("old/a", [0; 1000]);
    s.write("new/a", [0; 1100]);
    s.sh("mkdir empty; for flag in growth=100B growth=10% size=1.1kB; do kpack diff old new --max-$flag; done; kpack diff new old --max-growth 0");
    for flag in ["--max-growth 99B", "--max-growth 9.9%", "--max-size 1099"] {
        assert_eq!(s.fails(&format!("kpack diff old new {flag} --json")).says(flag).json()["new"], 1100);
        s.fails(&format!("kpack diff old new {flag} --markdown"))
            .prints("**Over budget:**")
            .prints("| <code>a</code> | +100 B | 1.00 kB | 1.10 kB |");
    }
    s.fails("kpack diff empty new --max-growth 500%");
    for limit in ["-5%", "nan%", "%", "much"] {
        s.run(&format!("kpack diff old new --max-growth={limit}")).exits(2);
    }
}

#[test]
fn names_stay_text_in_markdown_and_in_a_terminal() {
    if !has("cmark-gfm") {
        return;
    }
    let s = Sandbox::new();
    s.write("new/<b>|\\|`a`*b*_c_[d](e)&amp;~f~ @g\n#\u{1b}", "x");
    let html =
        s.sh("mkdir old; kpack diff old new --markdown | cmark-gfm --unsafe -e table -e strikethrough -e autolink").out;
    assert!(html.contains("<td><code>&lt;b&gt;|\\|`a`*b*_c_[d](e)&amp;amp;~f~ @g\\n#\\u{1b}</code></td>"), "{html}");
    assert!(!s.sh("kpack diff old new").out.contains('\u{1b}'));
}
