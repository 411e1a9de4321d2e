//! The examples that end each command's `--help`.

pub const KPACK: &str = "Examples:
  kpack inspect .venv --arch native
  kpack slim .venv --arch native --in-place

`kpack COMMAND --help` lists the flags of a command.";

pub const PACK: &str = "Examples:
  kpack pack rocm -o rocm-packed
  kpack pack rocm --arch gfx1100 --level 19 -o rocm-gfx1100";

pub const SLIM: &str = "Examples:
  kpack slim .venv --arch native --in-place --dry-run
  kpack slim app.whl --arch sm_86,sm_89 --strip -o small/
  kpack slim pytorch.tar --arch sm_89 -o pytorch-4090.tar
  kpack slim app.tar --profile serve.json --drop-unused -o app-small.tar
  kpack slim /opt/rocm --arch gfx1100 --compress -o rocm-gfx1100
  docker save rocm/app | kpack slim - --arch gfx1100 -o - | docker load
  kpack slim .venv --arch sm_89 --in-place --exclude nvidia/ --drop '**/kernels_{arch}.bc'";

pub const RECORD: &str = "Examples:
  kpack record .venv -o serve.json -- python serve.py --selftest
  kpack record /opt/rocm -o tests.json --force -- pytest";

pub const UNPACK: &str = "Examples:
  kpack unpack rocm-packed -o rocm
  kpack unpack rocm-packed --arch gfx1100 --in-place";

pub const INSPECT: &str = "Examples:
  kpack inspect .venv
  kpack inspect .venv --arch sm_89 --strip
  kpack inspect .venv --by package,kind --top 5
  kpack inspect libkernels.so --by template,gpu --waste
  kpack inspect dist/*.whl --max-size 100MB --html size.html";

pub const DIFF: &str = "Examples:
  kpack diff app-1.0.whl app-1.1.whl
  kpack diff old.tar new.tar --by layer,package
  kpack diff released.whl built.whl --max-growth 5% --markdown";

pub const EXTRACT: &str = "Examples:
  kpack extract librocrand.so.1 --arch gfx1100 -o code";

pub const VERIFY: &str = "Examples:
  kpack verify .venv --arch native
  kpack verify small.whl --arch sm_89 --against original.whl
  kpack verify rocm-packed";

pub const DETECT: &str = "Examples:
  kpack detect
  kpack detect --json";

pub const SPLIT: &str = "Examples:
  kpack split --artifact-dir blas_lib_gfx110X-all --artifact-prefix blas_lib --output-dir artifacts";

pub const RECOMBINE: &str = "Examples:
  kpack recombine --input-shards-dir shards --config packages.json --output-dir packages";

pub const SPLIT_WHEEL: &str = "Examples:
  kpack split-wheel --input torch.whl -o dist --device-package-prefix amd-torch-device --overlay-root torch";

pub const INSTALL: &str = "Examples:
  kpack install https://example.org/rocm/ --prefix ~/rocm
  kpack install https://example.org/rocm/ --prefix ~/rocm --fat --compress
  kpack install --list --prefix ~/rocm";

pub const UNINSTALL: &str = "Examples:
  kpack uninstall --prefix ~/rocm --arch gfx942
  kpack uninstall --prefix ~/rocm";

pub const BUILD: &str = "Examples:
  kpack build . --dry-run
  kpack build . --arch gfx942 --prefix ~/.local";

pub const SMOKE: &str = "Examples:
  kpack smoke rocm rocm-slim
  kpack smoke rocm --library hipblas --mode pedantic";

pub const COMPLETIONS: &str = "Examples:
  kpack completions bash";

pub const MAN: &str = "Examples:
  kpack man share/man/man1";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::Arguments;

    #[test]
    fn every_command_has_examples_that_it_accepts() {
        for command in Arguments::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let help = command.get_after_help().unwrap_or_default().to_string();
            assert!(help.lines().count() > 1, "{}", command.get_name());
            for line in help.lines().skip(1) {
                let ours = line.split(" | ").find(|part| part.trim().starts_with("kpack ")).unwrap();
                let words: Vec<_> = ours.split_whitespace().map(|word| word.trim_matches('\'')).collect();
                assert_eq!(words[1], command.get_name());
                if let Err(error) = Arguments::try_parse_from(words) {
                    panic!("{line}: {error}");
                }
            }
        }
    }
}
