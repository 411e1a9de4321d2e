//! Checkouts, prerequisites, and what comes from the machine.

use super::*;

#[test]
fn a_git_source_is_cloned_then_fetched_and_keeps_local_work() {
    let Some(s) = Sandbox::with_project("") else { return };
    s.sh(&format!(
        "{GIT} for m in wanted other; do mkdir $m; touch $m/f; commit $m; done; mv p origin; commit origin
         for m in wanted other; do git -C origin submodule -q add ../$m $m; done; commit origin; git -C origin tag v1"
    ));
    let at = |rev: &str| {
        s.recipe(&format!(
            "[source]\ngit = '../origin'\nrev = '{rev}'\npath = 'src'\nsubmodules = ['wanted']\n{TARGET}"
        ))
    };
    let build = format!("{GIT} kpack build p");
    at("v1");
    s.sh(&build).prints(s.sh("git -C origin rev-parse v1").out.trim());
    assert!(s.path("p/src/wanted/f").exists() && !s.path("p/src/other/f").exists());

    s.sh(&format!(
        "{GIT} printf 'two ' >origin/in.txt; commit origin; git -C origin tag v2; printf 'mine ' >p/src/in.txt"
    ));
    s.sh(&build);
    assert_eq!(s.text("p/kpack-out/lib/out.txt"), "mine");
    at("v2");
    s.fails(&build).says("source: checkout failed");
    assert_eq!(s.text("p/src/in.txt"), "mine");
    s.sh(&format!("{GIT} git -C p/src commit -qam mine"));
    s.fails(&build).says("is on no branch");
    s.sh(&format!("git -C p/src branch kept; {build}"));
    assert_eq!(s.text("p/kpack-out/lib/out.txt"), "two");
    at("main");
    s.sh(&build).says("is a branch");
    at("v9");
    s.fails(&build).says("v9");
    at("--upload-pack=x");
    s.fails(&build).says("is not a git revision");
}

#[test]
fn a_second_checkout_must_be_at_its_pin() {
    let uses = "[targets.main]\noutput = 'out.txt'\ndefines.NOTE = '${pins.isa}'";
    let Some(s) = Sandbox::with_project(&format!("pins.isa = {{ path = '../isa', commit-file = 'pin' }}\n{uses}"))
    else {
        return;
    };
    s.sh(&format!("{GIT} mkdir isa; commit isa; git -C isa rev-parse HEAD | tr a-f A-F | sed 's/$/\\r/' >p/pin; kpack build p; commit isa"));
    assert!(s.text("p/kpack-out/lib/out.txt").ends_with("/isa"));
    s.fails("kpack build p").says("but is pinned to");
    s.recipe(&format!("pins.isa = {{ git = '../isa', commit-file = 'pin' }}\n{uses}"));
    s.sh("kpack build p");
    assert_eq!(s.sh("git -C p/kpack-build/pins/isa rev-parse HEAD").out.trim(), s.text("p/pin").to_lowercase());
    s.fails("echo main >p/pin; kpack build p").says("one full commit id");
}

#[test]
fn all_that_is_missing_is_named_before_any_work() {
    let requires = "[requires]\nprograms = ['sh', 'no-a', 'no-b']\nfiles = ['in.txt', 'no.h']\nenv = ['NO_VAR']\nmodules = ['json', 'no_mod']";
    let Some(s) = Sandbox::with_project(&format!("{requires}\n{TARGET}")).filter(|_| has("python3")) else { return };
    s.script("bin/which", "touch \"$0.ran\"");
    let ran = s.fails("PATH=$PWD/bin:$PATH kpack build p");
    assert_eq!(ran.err.lines().count(), 6, "{}", ran.err);
    ran.says("program no-a").says("program no-b").says("file no.h").says("variable NO_VAR").says("module no_mod");
    assert!(!s.path("p/kpack-build").exists() && !s.path("bin/which.ran").exists());
}

#[test]
fn torch_is_for_rocm_only_if_its_hip_version_is_set() {
    let Some(s) = Sandbox::with_project(&format!("requires.rocm-torch = true\n{TARGET}")).filter(|_| has("python3"))
    else {
        return;
    };
    s.write("site/torch.py", "class version: hip = None");
    s.fails("PYTHONPATH=$PWD/site kpack build p").says("is not PyTorch for ROCm");
    s.write("site/torch.py", "class version: hip = '7.0'");
    s.sh("PYTHONPATH=$PWD/site kpack build p");
}

#[test]
fn every_step_gets_the_rocm_environment_and_nothing_harmful() {
    let Some(s) = Sandbox::with_project(&format!("requires.rocm = true\n{TARGET}")) else { return };
    let report = "echo \"$ROCM_PATH|$LD_LIBRARY_PATH|${HSA_OVERRIDE_GFX_VERSION-}${HSA_TOOLS_LIB-}\" >>$ROCM_PATH/seen";
    s.script("rocm/bin/cmake", &format!("{report}; PATH=${{PATH#*:}} exec cmake \"$@\""));
    s.sh("unset LD_LIBRARY_PATH; ROCM_PATH=/nowhere kpack build p --rocm rocm");
    s.sh("LD_LIBRARY_PATH=:/x: ROCM_PATH=$PWD/rocm kpack build p");
    let seen = s.text("rocm/seen").replace(s.path("rocm").to_str().unwrap(), "R");
    assert_eq!(seen, "R|R/lib|\nR|R/lib|\nR|R/lib:/x|\nR|R/lib:/x|");
    s.script("rocm/bin/hipcc", "");
    assert_eq!(s.steps("unset ROCM_PATH; PATH=$PWD/rocm/bin:$PATH kpack build p")[0]["env"]["ROCM_PATH"], "~/rocm");
    assert_eq!(
        s.steps("unset ROCM_PATH; k=$(command -v kpack); PATH=/nowhere $k build p")[0]["env"]["ROCM_PATH"],
        "/opt/rocm"
    );
}

#[test]
fn gpus_are_given_or_detected_and_must_be_accepted() {
    let Some(s) =
        Sandbox::with_project(&format!("accepted-gpus = ['gfx90a', 'gfx12_0']\n{TARGET}defines.G = '${{gpus}}'"))
    else {
        return;
    };
    let detected = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH=gfx1201 kpack build p";
    assert_eq!(s.defines(detected, "main"), ["G=gfx1201"]);
    assert_eq!(s.defines(&format!("{detected} --arch gfx90a:xnack+,gfx1200"), "main"), ["G=gfx1200;gfx90a:xnack+"]);
    s.fails("ROCM_BOOTSTRAP_DISABLE_DETECTION=1 kpack build p").says("--arch gfx1100");
    s.fails("kpack build p --arch gfx1100")
        .says("cannot be built for gfx1100")
        .says("it accepts gfx1200, gfx1201, gfx90a");
    s.sh("HSA_OVERRIDE_GFX_VERSION=11.0.0 kpack build p --arch gfx90a")
        .says("HSA_OVERRIDE_GFX_VERSION")
        .says("no device code");
}

#[test]
fn a_value_comes_from_a_command_and_lists_have_no_duplicates() {
    let recipe = "vars.prefix = { command = ['${python}', '-c', 'print(\"/torch;/r\")'] }
                  vars.lost = { command = ['no-such-program'] }";
    let defines =
        "defines = { CMAKE_PREFIX_PATH = ['${prefix}', '${rocm}', '/x'], L = '${lost}', O = '$ORIGIN/$${a}' }";
    let Some(s) = Sandbox::with_project(&format!("{recipe}\n{TARGET}{defines}")).filter(|_| has("python3")) else {
        return;
    };
    assert_eq!(
        s.defines("kpack build p --rocm /r", "main"),
        ["CMAKE_PREFIX_PATH=/torch;/r;/x", "L=<lost>", "O=$ORIGIN/${a}"]
    );
    assert_eq!(s.defines("kpack build p --set 'lost=${x}'", "main")[1], "L=${x}");
    s.fails("kpack build p").says("cannot start no-such-program");
}

#[test]
fn jobs_follow_processors_memory_and_the_flag() {
    let Some(s) = Sandbox::with_project(TARGET) else { return };
    let jobs = |flags: &str| s.steps(&format!("kpack build p {flags}"))[1]["command"][6].clone();
    assert_eq!(jobs(""), std::thread::available_parallelism().unwrap().to_string());
    s.recipe(&format!("memory-per-job-gb = 100000\n{TARGET}"));
    assert_eq!([jobs(""), jobs("-j7")], ["1", "7"]);
}

#[test]
fn a_dry_run_changes_nothing_and_prints_what_a_shell_can_run() {
    let recipe = format!("env.WORDS = \"it's $(touch x);\\n\\\"b\\\"\"\n{TARGET}defines.NOTE = ['a b', 'c']");
    let Some(s) = Sandbox::with_project(&recipe) else { return };
    s.write("p/extra.cmake", "file(WRITE ${CMAKE_BINARY_DIR}/words \"$ENV{WORDS}|${NOTE}\")");
    let before = s.snapshot("");
    let script = s.sh("kpack build p --dry-run").out;
    assert!(s.snapshot("") == before);
    for line in [&script, "rm -r p/kpack-build; kpack build p"] {
        s.sh(line);
        assert_eq!(s.text("p/kpack-build/targets/default/_shared/main/words"), "it's $(touch x);\n\"b\"|a b;c");
    }
}
