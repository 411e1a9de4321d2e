//! Wheels, and the interpreter that gets them.

use super::*;

/// A build backend that needs nothing installed. Its module holds `$WORD`, and it counts its runs.
const BACKEND: &str = r#"
import os, zipfile
import only_here
def build_wheel(directory, config_settings=None, metadata_directory=None):
    open("../runs", "a").write("run\n")
    files = {"demo/__init__.py": "", "demo/core.py": "word = " + os.environ["WORD"],
             "demo-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1\nRequires-Dist: never-fetch-this\n",
             "demo-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
    with zipfile.ZipFile(directory + "/demo-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.writestr("demo-1.dist-info/RECORD", "".join(name + ",,\n" for name in files))
    return "demo-1-py3-none-any.whl"
"#;

/// `base` is an environment with pip, a torch, and a module that an isolated build would not see.
fn with_wheel() -> Option<Sandbox> {
    let s = has("python3").then(Sandbox::new)?;
    s.recipe("vars.word = '1'\nrequires.rocm-torch = true\n[wheel]\nmodule = 'demo.core'\nenv.WORD = '${word}'");
    s.write(
        "p/pyproject.toml",
        "[build-system]\nrequires = ['never-fetch-this']\nbuild-backend = 'backend'\nbackend-path = ['.']",
    );
    s.write("p/backend.py", BACKEND);
    // It must not pass for the installed one.
    s.write("p/demo/core.py", "");
    s.sh("python3 -m venv --without-pip base; site=$(echo base/lib/*/site-packages); touch $site/only_here.py
          ln -s $(python3 -c 'import pip; print(pip.__path__[0])') $site; echo 'class version: hip = \"7\"' >$site/torch.py");
    Some(s)
}

const BUILD: &str = "cd p; kpack build . --python ../base/bin/python";

#[test]
fn auto_is_global_unless_the_interpreter_is_externally_managed() {
    let Some(s) = with_wheel() else { return };
    let installs = |flags: &str| {
        let steps = s.steps(&format!("{BUILD} {flags}"));
        let command = steps.last().unwrap()["command"].as_array().unwrap();
        (command[0].as_str().unwrap().replace("p/../", ""), command.contains(&"--break-system-packages".into()))
    };
    let [global, venv] = ["~/base/bin/python", "~/p/.venv/bin/python"].map(str::to_owned);
    assert_eq!(installs(""), (global.clone(), false));
    assert_eq!(installs("--install venv"), (venv.clone(), false));
    assert_eq!(s.steps(&format!("{BUILD} --install none")).len(), 1);
    s.sh("mkdir stdlib; touch stdlib/EXTERNALLY-MANAGED; cd base/lib/*/site-packages
          echo \"import sys, sysconfig; sys.base_prefix = sys.prefix; sysconfig.get_path = lambda name: '$OLDPWD/stdlib'\" >managed.pth");
    assert_eq!(installs(""), (venv, false));
    s.fails(&format!("{BUILD} --install global")).says("externally managed");
    assert_eq!(installs("--break-system-packages"), (global, true));
}

#[test]
fn the_environment_is_chosen_first_and_sees_the_torch() {
    let Some(s) = with_wheel() else { return };
    s.fails(&format!("python3 -m venv --without-pip blind; {BUILD} --venv ../blind"))
        .says("module torch cannot be imported");
    assert!(!s.path("runs").exists());
    s.sh(&format!("{BUILD} --venv ../new"));
    s.sh("new/bin/python -c 'import demo.core, torch; print(demo.__file__, torch.__file__)'")
        .prints("/new/lib")
        .prints("/base/lib");
    s.fails("base/bin/python -c 'import demo'").says("No module named 'demo'");
}

#[test]
fn a_wheel_is_built_without_isolation_and_installed_without_dependencies() {
    let Some(s) = with_wheel() else { return };
    s.sh(BUILD).prints("imported demo.core");
    assert_eq!(s.list("p/kpack-out"), ["demo-1-py3-none-any.whl"]);
    s.sh("base/bin/python -c 'import demo.core; assert demo.core.word == 1'");
}

#[test]
fn a_working_module_is_left_alone_and_a_broken_one_is_noticed() {
    let Some(s) = with_wheel() else { return };
    s.sh(BUILD);
    s.write("p/kpack-build/wheel/old", "");
    for flags in ["", "--build-dir ../elsewhere"] {
        s.sh(&format!("{BUILD} {flags}")).prints("demo.core works already");
    }
    assert_eq!(s.runs(), 1);
    s.sh(&format!("{BUILD} --force; [ ! -e kpack-build/wheel/old ]"));
    assert_eq!(s.runs(), 2);
    s.fails(&format!("{BUILD} --set word=nonsense"))
        .says("demo.core is installed, but cannot be imported")
        .says("nonsense");
}
