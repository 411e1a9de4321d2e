//! The recipe's text.

use super::*;

#[test]
fn a_mistake_is_named_with_its_line_and_the_choices() {
    let s = Sandbox::new();
    for (rest, message) in [
        ("[targets.a]\noutptu = 'x'", "line 4: unknown key `outptu`, expected one of `source`, `output`"),
        ("finish = 'zip'", "line 3: unknown value `zip`, expected one of `stage`, `pack`"),
        ("[targets.a]\n\noutput = '${gpu}'", "line 5: unknown variable 'gpu'; choose from env.NAME, gpus, jobs"),
        ("[targets.a]\noutput = '${gpus'", "line 4: a ${ is not closed"),
        ("targets.a.output = 'x'\nvars.a = '${b}'\nvars.b = '${a}'", "line 4: unknown variable 'b'"),
        ("targets.a.output = 'x'\nvars.a = { comand = ['x'] }", "line 4: expected a value, or { command"),
        ("targets.a.output = 'x'\ntargets.a.after = ['b']", "line 4: unknown target 'b'; choose from a"),
        ("targets.a.output = 'x'\nvariants.v.b = {}", "line 4: unknown target 'b'; choose from a"),
        (
            "targets.a.output = 'x'\n[platforms.p]\ntargets.a.toolchain = 't'",
            "line 5: unknown toolchain 't'; there is none",
        ),
        (
            "targets.a = { output = 'x', after = ['b'] }\ntargets.b = { output = 'x', after = ['a'] }",
            "wait for each other: a, b",
        ),
        ("targets.'../a'.output = 'x'", "line 3: '../a' is not a name"),
        ("[targets.a]", "line 3: target 'a' needs an `output`"),
        ("gpus = ['gfx110']", "line 3: 'gfx110' is not a GPU target"),
        ("source.git = 'x'", "line 3: `git` and `rev` go together"),
        ("", "there is nothing to build"),
        (&format!("vars.a = {}", "[".repeat(10_000)), "line 3"),
        (&"#".repeat(300_000), "larger than"),
    ] {
        s.recipe(rest);
        s.fails("kpack build p --dry-run").says("p/kpack.toml: ").says(message);
    }
    s.write("p/kpack.toml", "version = 2\nnew-key = 1");
    s.fails("kpack build p").says("line 1: unknown recipe version 2");
    let doubling: String = (1..100).map(|n| format!("vars.v{n} = '${{v{0}}}${{v{0}}}'\n", n - 1)).collect();
    s.recipe(&format!("vars.v0 = 'x'\n{doubling}targets.a.output = '${{v99}}'"));
    s.fails("kpack build p --dry-run").says("a value passes");
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    let s = Sandbox::new();
    let text = format!("{HEAD}{TARGET}defines.A = '''a\nb'''\n");
    s.write("p/kpack.toml", &text);
    let plain = s.steps("kpack build p/kpack.toml");
    s.write("p/kpack.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(s.steps("cd p; kpack build kpack.toml"), plain);
}
