//! The manual's sample output is what the commands print, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn pages() -> Vec<(PathBuf, String)> {
    let directories = ["", "docs", "docs/guides", "docs/reference"].map(|name| Path::new(PROJECT).join(name));
    let paths =
        directories.iter().flat_map(|directory| fs::read_dir(directory).unwrap()).map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension() == Some("md".as_ref()));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each page's `console` blocks run in one directory. It has copies of `testdata/tree` and `testdata/install`, an image `app`,
/// and a program `serve` that loads one code object of the install. `KPACK_UPDATE_DOCS=1` saves what they print.
#[test]
fn sample_output_is_true() {
    let mut commands = 0;
    for (path, old) in pages() {
        let s = Sandbox::with_tree();
        s.sh("cp -r \"$PROJECT/testdata/install\" .");
        let layers =
            [("etc/os-release", b"ID=sample\n".to_vec()), ("opt/lib/libdemo.so", s.read("install/lib/libdemo.so"))];
        image::Layout(&s, "app")
            .fill(&layers.map(|(name, content)| image::tarball(&[(name, image::Item::File(content))])), "");
        if old.contains("./serve") {
            crate::record::build_stand_in(&s);
            s.write("serve", "#!/bin/sh\n./run gpu gfx1100 memory code/lib/*.1.gfx1100.hsaco >/dev/null\n");
            s.sh("chmod +x serve; kpack extract install -o code");
        }
        let mut new = String::new();
        let mut is_sample = false;
        for line in old.split_inclusive('\n') {
            if line.starts_with("```") || !is_sample {
                new += line;
                is_sample = line.starts_with("```console");
            } else if let Some(command) = line.strip_prefix("$ ") {
                new = new + line + &s.run(&format!("exec 2>&1; {command}")).out;
                commands += 1;
            }
        }
        if std::env::var_os("KPACK_UPDATE_DOCS").is_some() {
            fs::write(path, new).unwrap();
        } else {
            assert!(new == old, "{} should be:\n{new}", path.display());
        }
    }
    assert!(commands > 5);
}

#[test]
fn the_readme_command_can_be_run_twice() {
    let s = Sandbox::new();
    let readme = fs::read_to_string(format!("{PROJECT}/README.md")).unwrap();
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo run -- ")).unwrap();
    s.sh(&format!("ln -s \"$PROJECT/testdata\" .; kpack {command}; kpack {command}")).prints("Slimmed 1 binary");
}

#[test]
fn links_lead_somewhere() {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let target = fs::read(target).unwrap_or_else(|_| panic!("{}: {link}", path.display()));
            let target = String::from_utf8_lossy(&target);
            let mut headings =
                target.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
            assert!(
                section.is_empty() || headings.any(|heading| anchor(heading) == section),
                "{}: {link}",
                path.display()
            );
        }
    }
}

#[test]
fn the_python_sample_runs() {
    if !has("python3") {
        return;
    }
    let s = Sandbox::new();
    let page = fs::read_to_string(format!("{PROJECT}/docs/reference/apis.md")).unwrap();
    s.write("sample.py", page.split("```python").nth(1).unwrap().split("```").next().unwrap());
    s.sh("PYTHONPATH=$PROJECT/python python3 -B sample.py; kpack verify demo.kpack");
}

#[test]
fn help_sorts_the_commands_under_headings() {
    let help = Sandbox::new().sh("kpack --help").out;
    let places = ["Everyday commands:", "\n  slim ", "ROCm packagers:", "\n  pack ", "Options:", "--json"];
    assert!(places.map(|words| help.find(words).unwrap()).is_sorted(), "{help}");
    assert!(!help.contains("compat"));
}
