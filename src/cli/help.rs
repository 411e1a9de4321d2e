//! Sorts the commands of `kpack --help` under headings, which clap does only for flags.

use std::fmt::Write;

use clap::Command;

/// Each heading, after the name of the first command below it.
const HEADINGS: [(&str, &str); 3] =
    [("inspect", "Everyday commands"), ("pack", "Commands for ROCm packagers"), ("completions", "Other commands")];

/// The heading that comes before this command, if one does.
pub fn heading_before(command: &Command) -> Option<&'static str> {
    HEADINGS.iter().find(|(first, _)| *first == command.get_name()).map(|(_, heading)| *heading)
}

pub fn visible_commands(kpack: &Command) -> impl Iterator<Item = &Command> {
    kpack.get_subcommands().filter(|command| !command.is_hide_set())
}

pub fn with_headings(kpack: Command) -> Command {
    let (header, literal) = (kpack.get_styles().get_header(), kpack.get_styles().get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for command in visible_commands(&kpack) {
        if let Some(heading) = heading_before(command) {
            let _ = writeln!(template, "\n{header}{heading}:{header:#}");
        }
        let about = command.get_about().unwrap_or_default();
        let _ = writeln!(template, "  {literal}{:<11}{literal:#}  {about}", command.get_name());
    }
    let _ = write!(template, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    kpack.help_template(template)
}
