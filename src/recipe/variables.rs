//! `${name}` in a recipe's strings. That is all the language there is.

use std::cell::RefCell;
use std::path::PathBuf;

use super::format::{Table, Value, Variable};
use super::shell::{BuildStep, Shell};
use crate::base::error::{Result, ensure, error};
use crate::base::limits;

pub enum TemplatePart<'a> {
    Text(&'a str),
    Variable(&'a str),
}

/// `$${` stands for `${`. Any other `$` is itself, as in `$ORIGIN`.
pub fn parts(mut text: &str) -> Result<Vec<TemplatePart<'_>>> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once("${") {
        if before.ends_with('$') {
            parts.extend([TemplatePart::Text(before), TemplatePart::Text("{")]);
            text = rest;
        } else {
            let (name, after) = rest.split_once('}').ok_or_else(|| error!(Malformed, "a ${{ is not closed"))?;
            parts.extend([TemplatePart::Text(before), TemplatePart::Variable(name)]);
            text = after;
        }
    }
    parts.push(TemplatePart::Text(text));
    Ok(parts)
}

/// The recipe's own variables. Each is worked out when it is first used, and once.
pub struct Declared<'a> {
    pub variables: &'a Table<Variable>,
    /// The values that have been worked out so far.
    known: RefCell<Table<String>>,
    pub substitute: RefCell<Option<Substitute>>,
    pub directory: PathBuf,
    pub shell: &'a Shell<'a>,
}

impl<'a> Declared<'a> {
    pub fn new(variables: &'a Table<Variable>, directory: PathBuf, shell: &'a Shell<'a>) -> Self {
        Self { variables, known: RefCell::default(), substitute: RefCell::default(), directory, shell }
    }
}

/// The interpreter that runs a variable's command in place of a virtual environment's, which does not exist yet.
pub struct Substitute {
    pub missing: String,
    pub replacement: String,
}

#[derive(Clone)]
pub struct VariableScope<'a> {
    declared: &'a Declared<'a>,
    built_in: Table<String>,
}

impl<'a> VariableScope<'a> {
    pub fn new(declared: &'a Declared<'a>) -> Self {
        Self { declared, built_in: Table::new() }
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.built_in.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn text(&self, text: &str) -> Result<String> {
        let mut expanded = String::new();
        for part in parts(text)? {
            match part {
                TemplatePart::Text(text) => expanded += text,
                TemplatePart::Variable(name) => expanded += &self.variable(name)?,
            }
            ensure!(expanded.len() <= limits::RECIPE_BYTES, Malformed, "a value passes {} bytes", limits::RECIPE_BYTES);
        }
        Ok(expanded)
    }

    pub fn optional(&self, text: &Option<String>) -> Result<Option<String>> {
        text.as_deref().map(|text| self.text(text)).transpose()
    }

    /// A list is joined as CMake wants it, without empty or repeated items.
    pub fn value(&self, value: &Value) -> Result<String> {
        Ok(match value {
            Value::Text(text) => self.text(text)?,
            Value::Integer(number) => number.to_string(),
            Value::Switch(true) => "TRUE".to_owned(),
            Value::Switch(false) => "FALSE".to_owned(),
            Value::List(items) => {
                let joined = self.text(&items.join(";"))?;
                let mut seen = std::collections::HashSet::new();
                let mut distinct = Vec::new();
                for item in joined.split(';') {
                    if !item.is_empty() && seen.insert(item) {
                        distinct.push(item);
                    }
                }
                distinct.join(";")
            }
        })
    }

    pub fn table(&self, table: &Table<Value>) -> Result<Table<String>> {
        table.iter().map(|(key, value)| Ok((key.clone(), self.value(value)?))).collect()
    }

    fn variable(&self, name: &str) -> Result<String> {
        let Declared { variables, known, shell, .. } = self.declared;
        if let Some(value) = self.built_in.get(name).or(known.borrow().get(name)) {
            return Ok(value.clone());
        }
        if let Some(name) = name.strip_prefix("env.") {
            let missing = || error!(NotFound, "the environment variable {name} is not set");
            return shell.or_placeholder(shell.variable(name).ok_or_else(missing), name);
        }
        let value = match variables.get(name) {
            Some(Variable::Value(value)) => self.value(value)?,
            Some(Variable::Output { command }) => shell.or_placeholder(self.output(name, command), name)?,
            None => {
                let error = error!(Malformed, "${{{name}}} has no value where it is used");
                return Err(
                    error.with_hint("an output needs its target in `after`, and a pin must be on this platform")
                );
            }
        };
        known.borrow_mut().insert(name.to_owned(), value.clone());
        Ok(value)
    }

    fn output(&self, name: &str, command: &[String]) -> Result<String> {
        let mut words = command.iter().map(|word| self.text(word)).collect::<Result<Vec<_>>>()?;
        if let Some(substitute) = &*self.declared.substitute.borrow()
            && substitute.missing == words[0]
        {
            words[0].clone_from(&substitute.replacement);
        }
        let step = BuildStep::new(&format!("${{{name}}}"), "its command", &self.declared.directory, words);
        self.declared.shell.ask(&step)
    }
}
