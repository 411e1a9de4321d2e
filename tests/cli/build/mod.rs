//! `kpack build`: sources, targets, directories, Python, failures, and the example projects.

mod directories;
mod examples;
mod failures;
mod python;
mod recipes;
mod sources;
mod targets;

use serde_json::Value;

use crate::support::*;

const HEAD: &str = "version = 1\nname = 'demo'\n";
/// For the project of `with_project`.
const TARGET: &str = "[targets.main]\noutput = 'out.txt'\n";
const GIT: &str = "export GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@example.org GIT_COMMITTER_NAME=t \
    GIT_COMMITTER_EMAIL=t@example.org GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=protocol.file.allow GIT_CONFIG_VALUE_0=always
    commit() { git -C $1 init -q -b main; git -C $1 add -A; git -C $1 commit -q --allow-empty -m change; }\n";

impl Sandbox {
    /// `p` is a CMake project that needs no compiler. It writes `in.txt` and the define `NOTE` to `out.txt`, and adds
    /// a line to `runs` whenever it does.
    fn with_project(recipe: &str) -> Option<Self> {
        let s = has("cmake make git").then(Sandbox::new)?;
        let list = format!(
            "cmake_minimum_required(VERSION 3.21)\nproject(demo NONE)\ninclude(extra.cmake OPTIONAL)\n\
             add_custom_command(OUTPUT out.txt DEPENDS in.txt VERBATIM COMMAND sh -c \
             \"cat ${{CMAKE_SOURCE_DIR}}/in.txt >out.txt; echo '${{NOTE}}' >>out.txt; echo run >>{}\")\n\
             add_custom_target(out ALL DEPENDS out.txt)\n",
            s.path("runs").display()
        );
        s.write("p/CMakeLists.txt", list);
        s.write("p/in.txt", "one ");
        s.recipe(recipe);
        Some(s)
    }

    fn recipe(&self, rest: &str) {
        self.write("p/kpack.toml", format!("{HEAD}{rest}"));
    }

    fn script(&self, path: &str, body: &str) {
        self.write(path, format!("#!/bin/sh\n{body}\n"));
        self.sh(&format!("chmod +x {path}"));
    }

    fn text(&self, path: &str) -> String {
        String::from_utf8(self.read(path)).unwrap().trim().to_owned()
    }

    fn runs(&self) -> usize {
        self.text("runs").lines().count()
    }

    /// The steps of a dry run, with `~` for this directory.
    fn steps(&self, line: &str) -> Vec<Value> {
        let printed = self.sh(&format!("unset CFLAGS CXXFLAGS; {line} --dry-run --json")).out;
        let outcome: Value = serde_json::from_str(&printed.replace(self.path("").to_str().unwrap(), "~/")).unwrap();
        outcome["steps"].as_array().unwrap().clone()
    }

    /// The defines of a target's configure step, in their order, without the two that all have.
    fn defines(&self, line: &str, target: &str) -> Vec<String> {
        let step = self.steps(line).into_iter().find(|step| step["target"] == target).unwrap();
        let words = step["command"].as_array().unwrap().iter().filter_map(|word| word.as_str()?.strip_prefix("-D"));
        let is_usual = |word: &&str| ["CMAKE_BUILD_TYPE=Release", "CMAKE_EXPORT_COMPILE_COMMANDS=ON"].contains(word);
        words.filter(|word| !is_usual(word)).map(str::to_owned).collect()
    }
}
