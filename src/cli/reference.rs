//! Generates the manual's reference of flags from the definitions that the command line is parsed with.

use std::fmt::Write;

use clap::{Arg, Command, CommandFactory};

use super::{Arguments, help};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/cli.md");
const OPENING: &str = "\
<!-- Generated from src/cli by `KPACK_UPDATE_DOCS=1 cargo test docs`. Edit the help texts there. -->

# Commands and flags

This page has the same text as `kpack COMMAND --help`. The [glossary](../glossary.md) explains its terms.
";

/// The flag as a user types it, such as `-o, --output OUT`.
fn spelling(flag: &Arg) -> String {
    let value = flag.get_value_names().map(|names| names.join(" ")).unwrap_or_default();
    let Some(long) = flag.get_long() else { return value };
    let short = flag.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    match (flag.get_action().takes_values(), flag.is_require_equals_set()) {
        (false, _) => format!("{short}--{long}"),
        (true, false) => format!("{short}--{long} {value}"),
        (true, true) => format!("{short}--{long}[={value}]"),
    }
}

fn meaning(flag: &Arg) -> String {
    let mut text = flag.get_help().unwrap_or_else(|| panic!("{flag} has no help")).to_string();
    if flag.get_action().takes_values() {
        let values = Vec::from_iter(flag.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())));
        if !values.is_empty() {
            text += &format!(" [values: {}]", values.join(", "));
        }
        for default in flag.get_default_values() {
            text += &format!(" [default: {}]", default.display());
        }
    }
    text
}

fn write_flags<'a>(page: &mut String, flags: impl Iterator<Item = &'a Arg>) {
    let mut flags = Vec::from_iter(flags.filter(|flag| !flag.is_hide_set() && flag.get_id() != "help"));
    flags.sort_by_key(|flag| (!flag.is_positional(), flag.get_help_heading(), flag.get_display_order()));
    if !flags.is_empty() {
        *page += "\n| Argument | Meaning |\n|---|---|\n";
    }
    for flag in flags {
        let [spelling, meaning] = [spelling(flag), meaning(flag)].map(|text| text.replace('|', "\\|"));
        writeln!(page, "| `{spelling}` | {meaning} |").unwrap();
    }
}

fn page(kpack: &Command) -> String {
    let mut page = format!("{OPENING}\n## Options of every command\n");
    write_flags(&mut page, kpack.get_arguments().filter(|flag| flag.is_global_set()));
    for command in help::visible_commands(kpack).filter(|command| command.get_name() != "help") {
        if let Some(heading) = help::heading_before(command) {
            writeln!(page, "\n## {heading}").unwrap();
        }
        let examples = command.get_after_help().unwrap().to_string().replace("\n  ", "\n");
        let (name, about) = (command.get_name(), command.get_about().unwrap());
        writeln!(page, "\n### {name}\n\n{about}.\n\n{}\n```", examples.replace("Examples:", "```sh")).unwrap();
        write_flags(&mut page, command.get_arguments().filter(|flag| !flag.is_global_set()));
    }
    page
}

#[test]
fn docs_list_every_command_and_flag() {
    let mut kpack = Arguments::command();
    kpack.build();
    let page = page(&kpack);
    if std::env::var_os("KPACK_UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page, "run `KPACK_UPDATE_DOCS=1 cargo test docs`");
}
