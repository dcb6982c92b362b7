//! Reads the server's environment variables, and works out from `--env` and `--secret` which variables sandboxed code
//! gets. `settings.rs` and `launch.rs` call it. No error message here shows a variable's value.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};

use super::flags::reach::ReachFlags;
use crate::config::ApiKeyConfig;

/// The limit on all names and values that code gets, together.
const MAX_ENVIRONMENT_BYTES: usize = 128 << 10;

/// Returns an environment variable. A blank value counts as unset, as clients' configs often set one to nothing.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn check_name(flag: &str, name: &str) -> anyhow::Result<()> {
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    ensure!(is_name, "{flag}: a variable's name has only letters, digits and _, and does not begin with a digit");
    Ok(())
}

fn required_variable(flag: &str, name: &str) -> anyhow::Result<String> {
    std::env::var(name).ok().with_context(|| format!("{flag} {name}: the server has no variable {name}; set it"))
}

/// Parses each `--secret NAME=HOST`, and reads its value from the server's variable NAME.
pub fn api_keys(flags: &ReachFlags) -> anyhow::Result<Vec<ApiKeyConfig>> {
    let read = |text: &String| {
        let (name, hosts) = text.split_once('=').context("--secret: write NAME=HOST, as in API_KEY=api.example.com")?;
        check_name("--secret", name)?;
        // A value that was read from a file often ends in a line break.
        let value = required_variable("--secret", name)?.trim().to_owned();
        ensure!(!value.is_empty(), "--secret {name}: the server's variable {name} is empty");
        ensure!(!value.contains(char::is_control), "--secret {name}: its value must be one line, to fit in a header");
        Ok(ApiKeyConfig { name: name.into(), value, hosts: hosts.split(',').map(|host| host.trim().into()).collect() })
    };
    flags.secret.iter().map(read).collect()
}

/// Returns all the variables that code can read: each `--env`, and a placeholder for each `--secret`.
pub fn guest_variables(flags: &ReachFlags, api_keys: &[ApiKeyConfig]) -> anyhow::Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::from_iter(api_keys.iter().map(|key| (key.name.clone(), key.placeholder())));
    for text in &flags.env {
        let (name, value) = text.split_once('=').map_or((text.as_str(), None), |(name, value)| (name, Some(value)));
        check_name("--env", name)?;
        ensure!(api_keys.iter().all(|key| key.name != name), "{name} is given to both --env and --secret; choose one");
        variables
            .insert(name.into(), value.map_or_else(|| required_variable("--env", name), |value| Ok(value.into()))?);
    }
    let size: usize = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
    ensure!(
        size <= MAX_ENVIRONMENT_BYTES,
        "--env: all variables together may hold 128 KiB; put more in a mounted file"
    );
    Ok(variables)
}
