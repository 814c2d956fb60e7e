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

/// The subcommands that read settings. Each may have its own table in the file.
const ROLES: [&str; 5] = ["serve", "directory", "area", "relay", "replay"];

/// Pairs of mutually exclusive settings, listed in both directions.
const CONFLICTS: [(&str, &str); 2] = [("data", "in-memory"), ("in-memory", "data")];

/// Where a flag's values came from, for error messages, and the values.
type Setting = (String, Vec<OsString>);

fn variable_of(flag: &str) -> String {
    format!("HUSHNET_{}", flag.to_uppercase().replace('-', "_"))
}

/// A role's flags that can also be set by a variable or in the file, by name.
fn settings<'a>(
    command: &'a Command,
    role: &str,
) -> impl Iterator<Item = (&'a str, &'a Arg)> + use<'a> {
    let flags = command.find_subcommand(role).into_iter().flat_map(Command::get_arguments);
    let named = flags.filter_map(|flag| Some((flag.get_long()?, flag)));
    named.filter(|(name, _)| !["help", "config"].contains(name))
}

/// Parses the command line without validating it. Returns the role and its flags, or `None` if the
/// subcommand reads no settings.
fn parse_loosely(command: &Command, words: &[OsString]) -> Option<(String, ArgMatches)> {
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

/// Returns why a value is invalid for a flag, if it is. The message leaves out the value, which may
/// be secret.
fn validation_error(flag: &Arg, value: &OsString) -> Option<String> {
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

/// Reads the file's settings for one role. The role's own table overrides the top level. A
/// top-level key that no role has, or a key in a role's table that the role does not have, is an
/// error.
fn read(path: &Path, command: &Command, role: &str, errors: &mut Vec<String>) -> Table {
    let name = path.display();
    let mut keys = Table::new();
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
    let hint = |key: &str| {
        let hyphenated = key.replace('_', "-");
        let exists = key != hyphenated && ROLES.iter().any(|role| has(role, &hyphenated));
        if exists { format!(" (write {hyphenated})") } else { String::new() }
    };
    let mut own = Table::new();
    for (key, value) in parsed.map_err(|error| errors.push(error)).unwrap_or_default() {
        match value {
            Value::Table(table) if ROLES.contains(&key.as_str()) => {
                let unknown = table.keys().filter(|inner| !has(&key, inner));
                let refuse =
                    |inner: &String| format!("{name}: {key} has no setting {inner}{}", hint(inner));
                errors.extend(unknown.map(refuse));
                own.extend(table.into_iter().filter(|_| key == role));
            }
            value if ROLES.iter().any(|role| has(role, &key)) => drop(keys.insert(key, value)),
            _ => errors.push(format!("{name}: there is no setting {key}{}", hint(&key))),
        }
    }
    keys.extend(own);
    keys
}

/// `delimiter` is the flag's, if it takes a list in one word.
fn words_of(value: &Value, delimiter: Option<char>) -> Option<Vec<OsString>> {
    match value {
        Value::String(text) if let Some(delimiter) = delimiter => {
            Some(text.split(delimiter).map(|word| word.trim().into()).collect())
        }
        Value::String(text) => Some(vec![text.into()]),
        Value::Integer(number) => Some(vec![number.to_string().into()]),
        Value::Boolean(on) => Some(vec![on.to_string().into()]),
        Value::Array(all) => {
            let words = all.iter().map(|value| words_of(value, delimiter));
            words.collect::<Option<Vec<_>>>().map(|all| all.concat())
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

/// Appends flags to a server's command line from the environment and the settings file. The command
/// line overrides the environment, which overrides the file. An error lists every problem in all
/// three.
pub(crate) fn complete(command: &Command, mut words: Vec<OsString>) -> Outcome<Vec<OsString>> {
    let Some((role, given)) = parse_loosely(command, &words) else { return Ok(words) };
    let mut command = command.clone();
    let mut errors = Vec::new();
    command.build();
    let path = given
        .get_one::<OsString>("config")
        .cloned()
        .or_else(|| from_environment("config", false)?.1.pop());
    let file = path
        .as_ref()
        .map(|path| (path.display(), read(Path::new(path), &command, &role, &mut errors)));
    for (name, flag) in settings(&command, &role) {
        let id = flag.get_id().as_str();
        let many = matches!(flag.get_action(), ArgAction::Append);
        if given.value_source(id) == Some(ValueSource::CommandLine) {
            let values = given.get_raw(id).into_iter().flatten();
            errors.extend(
                values
                    .filter_map(|value| validation_error(flag, &value.into()))
                    .map(|cause| format!("--{name}: {cause}")),
            );
            continue;
        }
        // A flag or a variable also overrides a conflicting setting from a weaker source.
        let conflict =
            CONFLICTS.iter().find(|(own, _)| *own == name).map(|&(_, conflict)| conflict);
        let conflict = conflict
            .and_then(|conflict| settings(&command, &role).find(|(name, _)| *name == conflict));
        if conflict.is_some_and(|(_, flag)| {
            given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        }) {
            continue;
        }
        let from_file = || {
            let (path, keys) = file.as_ref()?;
            let variable = conflict.and_then(|(conflict, _)| from_environment(conflict, false));
            if variable.is_some_and(|(_, values)| values != ["false"]) {
                return None;
            }
            let values = words_of(keys.get(name)?, flag.get_value_delimiter())
                .filter(|values| many || values.len() == 1);
            errors.extend(values.is_none().then(|| {
                format!("{path}: {name}: the value must be a string, an integer or a boolean")
            }));
            Some((format!("{path}: {name}"), values?))
        };
        let Some((origin, values)) = from_environment(name, many).or_else(from_file) else {
            continue;
        };
        for value in values {
            match validation_error(flag, &value) {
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
