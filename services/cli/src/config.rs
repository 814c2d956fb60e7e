//! A server's flags can also come from the environment and from a TOML file. Both are turned into
//! flags here, so that a setting has one name, one parser and one default.

use std::{env, error::Error, ffi::OsString, path::Path};

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource, value_parser};
use toml::{Table, Value};

use crate::{
    args::expand_home,
    files,
    process::{Failure, Outcome},
};

/// The commands that read settings. Each may have a table of its own in the file.
const ROLES: [&str; 5] = ["serve", "directory", "area", "relay", "replay"];

/// Settings that answer the same question, each with the other.
const RIVALS: [(&str, &str); 2] = [("data", "in-memory"), ("in-memory", "data")];

/// A flag's values, and where they are from.
type Setting = (String, Vec<OsString>);

fn variable_of(flag: &str) -> String {
    format!("HUSHNET_{}", flag.to_uppercase().replace('-', "_"))
}

/// The flags that can be set in other ways, by name.
fn settings<'a>(
    command: &'a Command,
    role: &str,
) -> impl Iterator<Item = (&'a str, &'a Arg)> + use<'a> {
    let flags = command.find_subcommand(role).into_iter().flat_map(Command::get_arguments);
    let named = flags.filter_map(|flag| Some((flag.get_long()?, flag)));
    named.filter(|(name, _)| !["help", "config"].contains(name))
}

/// The flags as they are written, even if some are missing or wrong.
fn skim(command: &Command, words: &[OsString]) -> Option<(String, ArgMatches)> {
    let loosen = |flag: Arg| match flag.get_action() {
        ArgAction::Set | ArgAction::Append => flag.value_parser(value_parser!(OsString)),
        _ => flag,
    };
    let loose = ROLES
        .iter()
        .fold(command.clone(), |all, role| all.mut_subcommand(role, |role| role.mut_args(loosen)));
    let mut matches = loose.ignore_errors(true).try_get_matches_from(words).ok()?;
    matches.remove_subcommand().filter(|(role, _)| ROLES.contains(&role.as_str()))
}

/// Why a flag cannot have a value. It does not repeat a value that may be secret.
fn objection(flag: &Arg, value: &OsString) -> Option<String> {
    let probe = Arg::new("value").value_parser(flag.get_value_parser().clone());
    let error = Command::new("")
        .arg(probe)
        .try_get_matches_from(["".into(), "--".into(), value.clone()])
        .err()?;
    let choices: Vec<_> = flag
        .get_value_parser()
        .possible_values()
        .into_iter()
        .flatten()
        .map(|choice| choice.get_name().to_owned())
        .collect();
    Some(match error.source() {
        _ if !choices.is_empty() => format!("choose from {}", choices.join(", ")),
        Some(cause) => cause.to_string(),
        None => "it needs a value".to_owned(),
    })
}

/// The file's keys for one role. A key that no role has, or that a role's table cannot have, is an error.
fn read(path: &Path, command: &Command, role: &str, errors: &mut Vec<String>) -> Table {
    let (name, mut keys) = (path.display(), Table::new());
    let text = expand_home(path)
        .and_then(|path| files::text(&path).map_err(|failure| failure.to_string()));
    let parsed = text.and_then(|text| {
        text.parse::<Table>().map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            format!(
                "{name}, line {}: {}",
                before.filter(|&byte| byte == b'\n').count() + 1,
                error.message()
            )
        })
    });
    let has = |role: &str, key: &str| settings(command, role).any(|(flag, _)| flag == key);
    let mut own = Table::new();
    for (key, value) in parsed.map_err(|error| errors.push(error)).unwrap_or_default() {
        match value {
            Value::Table(table) if ROLES.contains(&key.as_str()) => {
                let unknown = table.keys().filter(|inner| !has(&key, inner));
                errors.extend(unknown.map(|inner| format!("{name}: {key} has no setting {inner}")));
                own.extend(table.into_iter().filter(|_| key == role));
            }
            value if ROLES.iter().any(|role| has(role, &key)) => drop(keys.insert(key, value)),
            _ => errors.push(format!("{name}: there is no setting {key}")),
        }
    }
    keys.extend(own);
    keys
}

fn words_of(value: &Value) -> Option<Vec<OsString>> {
    match value {
        Value::String(text) => Some(vec![text.into()]),
        Value::Integer(number) => Some(vec![number.to_string().into()]),
        Value::Boolean(on) => Some(vec![on.to_string().into()]),
        Value::Array(all) => {
            all.iter().map(words_of).collect::<Option<Vec<_>>>().map(|all| all.concat())
        }
        _ => None,
    }
}

fn from_environment(name: &str, many: bool) -> Option<Setting> {
    let value = env::var_os(variable_of(name)).filter(|value| !value.is_empty())?;
    let list = value
        .to_str()
        .filter(|_| many)
        .map(|all| all.split(',').map(str::trim).map(OsString::from).collect());
    Some((variable_of(name), list.unwrap_or(vec![value])))
}

/// Adds to a server's command line what it leaves to the environment, and what both leave to the
/// file. Fails with all that is wrong in the three.
pub(crate) fn complete(command: &Command, mut words: Vec<OsString>) -> Outcome<Vec<OsString>> {
    let Some((role, given)) = skim(command, &words) else { return Ok(words) };
    let (mut command, mut errors) = (command.clone(), Vec::new());
    command.build();
    let path = given
        .get_one::<OsString>("config")
        .cloned()
        .or_else(|| from_environment("config", false)?.1.pop());
    let file = path
        .as_ref()
        .map(|path| (path.display(), read(Path::new(path), &command, &role, &mut errors)));
    for (name, flag) in settings(&command, &role) {
        let (id, many) = (flag.get_id().as_str(), matches!(flag.get_action(), ArgAction::Append));
        if given.value_source(id) == Some(ValueSource::CommandLine) {
            let values = given.get_raw(id).into_iter().flatten();
            errors.extend(
                values
                    .filter_map(|value| objection(flag, &value.into()))
                    .map(|cause| format!("--{name}: {cause}")),
            );
            continue;
        }
        // A flag also overrides those that it cannot be used with, and so does a variable.
        let rival = RIVALS.iter().find(|(own, _)| *own == name).map(|&(_, rival)| rival);
        let rival =
            rival.and_then(|rival| settings(&command, &role).find(|(name, _)| *name == rival));
        if rival.is_some_and(|(_, flag)| {
            given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        }) {
            continue;
        }
        let from_file = || {
            let (path, keys) = file.as_ref()?;
            let variable = rival.and_then(|(rival, _)| from_environment(rival, false));
            if variable.is_some_and(|(_, values)| values != ["false"]) {
                return None;
            }
            let values = words_of(keys.get(name)?).filter(|values| many || values.len() == 1);
            errors.extend(values.is_none().then(|| {
                format!("{path}: {name}: it takes a text, a whole number or a truth value")
            }));
            Some((format!("{path}: {name}"), values?))
        };
        let Some((origin, values)) = from_environment(name, many).or_else(from_file) else {
            continue;
        };
        for value in values {
            match objection(flag, &value) {
                Some(cause) => errors.push(format!("{origin}: {cause}")),
                None if flag.get_action().takes_values() => {
                    words.push([format!("--{name}=").into(), value].into_iter().collect())
                }
                None => words.extend((value == "true").then(|| format!("--{name}").into())),
            }
        }
    }
    if errors.is_empty() { Ok(words) } else { Err(Failure::usage(errors.join("; "))) }
}
