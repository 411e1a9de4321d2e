//! Compilers, their flags and sanitizers, as CMake defines.

use std::path::Path;

use super::format::{Kind, Table, Toolchain};
use super::shell::{Shell, quoted, text};
use super::variables::Scope;
use crate::base::error::{Result, ensure, error};

/// A preset or a list, as `-fsanitize=` takes it. Empty for none.
pub fn sanitizers(choice: &str) -> Result<String> {
    let choice = choice.to_ascii_lowercase();
    let mut names = Vec::new();
    for name in choice.split([',', ' ']).filter(|name| !name.is_empty()) {
        let is_word = name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
        ensure!(
            is_word,
            InvalidArgument,
            "'{name}' is not a sanitizer; choose from none, asan, ubsan, tsan, or list the compiler's"
        );
        names.extend(match name {
            "none" => vec![],
            "asan" => vec!["address", "undefined"],
            "ubsan" => vec!["undefined"],
            "tsan" => vec!["thread"],
            name => vec![name],
        });
    }
    let rival =
        ["address", "leak", "memory"].into_iter().find(|name| names.contains(name) && names.contains(&"thread"));
    rival.map_or(Ok(names.join(",")), |rival| {
        Err(error!(InvalidArgument, "the sanitizers thread and {rival} exclude each other"))
    })
}

#[derive(Default)]
pub struct Tools {
    pub defines: Table<String>,
    /// Flags that go before whatever else sets these defines.
    flags: Table<String>,
    /// And those that go after it.
    sanitizer_flags: Table<String>,
    /// What must exist.
    pub programs: Vec<String>,
    pub paths: Vec<String>,
    /// What makes the code, found or not.
    pub compilers: Vec<String>,
    pub strip: Option<String>,
}

impl Tools {
    pub fn of(
        toolchain: &Toolchain,
        sanitizers: &str,
        scope: &Scope<'_>,
        shell: &Shell<'_>,
        here: &Path,
    ) -> Result<Self> {
        let mut tools = Self {
            defines: scope.table(&toolchain.defines)?,
            strip: scope.optional(&toolchain.strip)?,
            ..Self::default()
        };
        for (define, path) in &toolchain.paths {
            let path = text(here.join(scope.text(path)?));
            tools.paths.push(path.clone());
            tools.defines.insert(define.clone(), path);
        }
        let is_sanitized = !sanitizers.is_empty() && toolchain.kind != Kind::Device;
        for (language, variable, usual, named, pinned) in [
            ("C", "CC", "cc", &toolchain.cc, &toolchain.sanitizer_cc),
            ("CXX", "CXX", "c++", &toolchain.cxx, &toolchain.sanitizer_cxx),
        ] {
            let given = shell.variable(variable).filter(|_| toolchain.kind == Kind::Host).unwrap_or_default();
            let words =
                shlex::split(&given).ok_or_else(|| error!(Malformed, "{variable} has a quote that is not closed"))?;
            let (given, flags) =
                words.split_first().map_or((None, &[][..]), |(first, rest)| (Some(first.clone()), rest));
            let compiler = match scope.optional(pinned)?.filter(|_| is_sanitized) {
                Some(pin) => Some(given.filter(|given| is_form_of(given, &pin)).unwrap_or(pin)),
                None => given.or(scope.optional(named)?),
            };
            let found = |name: &str| shell.find(name, here).map_or(name.to_owned(), text);
            tools.compilers.push(found(compiler.as_deref().unwrap_or(usual)));
            if let Some(compiler) = compiler {
                tools.defines.insert(format!("CMAKE_{language}_COMPILER"), found(&compiler));
                tools.programs.push(compiler);
            }
            // CMake reads CFLAGS only if nobody gives the define.
            let inherited = shell.variable(&format!("{language}FLAGS")).filter(|_| toolchain.kind == Kind::Host);
            let flags = joined([&*quoted(flags), &inherited.unwrap_or_default()]);
            tools.flags.insert(format!("CMAKE_{language}_FLAGS"), flags);
        }
        if is_sanitized {
            let flag = format!("-fsanitize={sanitizers}");
            let plain = format!("{flag} -fno-omit-frame-pointer");
            let mut set = |define: &str, flags: &str| {
                tools.sanitizer_flags.insert(format!("CMAKE_{define}_FLAGS"), flags.to_owned())
            };
            if toolchain.kind == Kind::Hip {
                ["CXX", "HIP"].into_iter().for_each(|language| _ = set(language, &format!("-Xarch_host {plain}")));
                set("EXE_LINKER", &flag);
            } else {
                ["C", "CXX"].into_iter().for_each(|language| _ = set(language, &plain));
            }
        }
        Ok(tools)
    }

    /// The toolchain's defines, then these, then the sanitizers'. A later value replaces an earlier; flags add up.
    pub fn arrange(&self, others: impl IntoIterator<Item = (String, String)>) -> Vec<(String, String)> {
        let flags = self
            .flags
            .iter()
            .filter(|(_, flags)| !flags.is_empty())
            .map(|(define, flags)| (define.clone(), flags.clone()));
        let mut defines = Vec::<(String, String)>::new();
        for (define, mut value) in flags.chain(self.defines.clone()).chain(others).chain(self.sanitizer_flags.clone()) {
            let earlier = defines.iter().position(|(other, _)| *other == define).map(|at| defines.remove(at).1);
            if define.starts_with("CMAKE_") && define.ends_with("_FLAGS") {
                value = joined([&*earlier.unwrap_or_default(), &value]);
            }
            defines.push((define, value));
        }
        defines
    }
}

fn joined(flags: [&str; 2]) -> String {
    flags.join(" ").trim().to_owned()
}

/// `x86_64-linux-gnu-g++-15` is a form of `g++-15`, and `clang++-15` is not.
fn is_form_of(compiler: &str, pin: &str) -> bool {
    let [name, pin] = [compiler, pin].map(|path| text(Path::new(path).file_name().unwrap_or_default()));
    name == pin || name.ends_with(&format!("-{pin}"))
}
