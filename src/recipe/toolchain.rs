//! Compilers, their flags and sanitizers, as CMake defines.

use std::path::Path;

use super::format::{Table, Toolchain, ToolchainKind};
use super::shell::{Shell, quoted, text};
use super::variables::VariableScope;
use crate::base::error::{Result, ensure, error};

/// Turns a preset or a list of sanitizers into what `-fsanitize=` takes. Empty for none.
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
    if names.contains(&"thread") {
        for rival in ["address", "leak", "memory"] {
            ensure!(!names.contains(&rival), InvalidArgument, "the sanitizers thread and {rival} exclude each other");
        }
    }
    Ok(names.join(","))
}

#[derive(Default)]
pub struct Tools {
    pub defines: Table<String>,
    /// Flags that go before whatever else sets these defines.
    flags: Table<String>,
    /// Flags that go after whatever else sets these defines.
    sanitizer_flags: Table<String>,
    /// The programs that must exist.
    pub programs: Vec<String>,
    /// The files and directories that must exist.
    pub paths: Vec<String>,
    /// The compilers that make the code, found or not.
    pub compilers: Vec<String>,
    pub strip: Option<String>,
}

impl Tools {
    pub fn of(
        toolchain: &Toolchain,
        sanitizers: &str,
        scope: &VariableScope<'_>,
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
        let is_sanitized = !sanitizers.is_empty() && toolchain.kind != ToolchainKind::Device;
        // The compilers and flags of the environment are meant for the host.
        let inherit = |name: &str| if toolchain.kind == ToolchainKind::Host { shell.variable(name) } else { None };
        for (language, variable, usual, named, pinned) in [
            ("C", "CC", "cc", &toolchain.cc, &toolchain.sanitizer_cc),
            ("CXX", "CXX", "c++", &toolchain.cxx, &toolchain.sanitizer_cxx),
        ] {
            let given = inherit(variable).unwrap_or_default();
            let words =
                shlex::split(&given).ok_or_else(|| error!(Malformed, "{variable} has a quote that is not closed"))?;
            let given = words.first().cloned();
            let flags = words.get(1..).unwrap_or_default();
            let compiler = match scope.optional(pinned)? {
                Some(pin) if is_sanitized => match given {
                    Some(given) if is_form_of(&given, &pin) => Some(given),
                    _ => Some(pin),
                },
                _ => given.or(scope.optional(named)?),
            };
            let found = |name: &str| shell.find(name, here).map_or(name.to_owned(), text);
            tools.compilers.push(found(compiler.as_deref().unwrap_or(usual)));
            if let Some(compiler) = compiler {
                tools.defines.insert(format!("CMAKE_{language}_COMPILER"), found(&compiler));
                tools.programs.push(compiler);
            }
            // CMake reads CFLAGS only if nobody gives the define.
            let inherited = inherit(&format!("{language}FLAGS"));
            let flags = joined([&*quoted(flags), &inherited.unwrap_or_default()]);
            tools.flags.insert(format!("CMAKE_{language}_FLAGS"), flags);
        }
        if is_sanitized {
            tools.sanitizer_flags = sanitizer_flags(toolchain.kind, sanitizers);
        }
        Ok(tools)
    }

    /// The toolchain's defines, then `others`, then the sanitizers'. A later value replaces an earlier; flags add up.
    pub fn arrange(&self, others: impl IntoIterator<Item = (String, String)>) -> Vec<(String, String)> {
        let mut settings = Vec::from_iter(self.flags.clone());
        settings.retain(|(_, flags)| !flags.is_empty());
        settings.extend(self.defines.clone());
        settings.extend(others);
        settings.extend(self.sanitizer_flags.clone());

        let mut defines = Vec::<(String, String)>::new();
        for (define, mut value) in settings {
            let earlier = match defines.iter().position(|(other, _)| *other == define) {
                Some(index) => defines.remove(index).1,
                None => String::new(),
            };
            if define.starts_with("CMAKE_") && define.ends_with("_FLAGS") {
                value = joined([&earlier, &value]);
            }
            defines.push((define, value));
        }
        defines
    }
}

/// The defines that turn sanitizers on, for host code only.
fn sanitizer_flags(kind: ToolchainKind, sanitizers: &str) -> Table<String> {
    let link = format!("-fsanitize={sanitizers}");
    let compile = format!("{link} -fno-omit-frame-pointer");
    let mut flags = Table::new();
    if kind == ToolchainKind::Hip {
        let host_only = format!("-Xarch_host {compile}");
        flags.insert("CMAKE_CXX_FLAGS".to_owned(), host_only.clone());
        flags.insert("CMAKE_HIP_FLAGS".to_owned(), host_only);
        flags.insert("CMAKE_EXE_LINKER_FLAGS".to_owned(), link);
    } else {
        flags.insert("CMAKE_C_FLAGS".to_owned(), compile.clone());
        flags.insert("CMAKE_CXX_FLAGS".to_owned(), compile);
    }
    flags
}

fn joined(flags: [&str; 2]) -> String {
    flags.join(" ").trim().to_owned()
}

/// `x86_64-linux-gnu-g++-15` is a form of `g++-15`, and `clang++-15` is not.
fn is_form_of(compiler: &str, pin: &str) -> bool {
    let [name, pin] = [compiler, pin].map(|path| text(Path::new(path).file_name().unwrap_or_default()));
    name == pin || name.ends_with(&format!("-{pin}"))
}
