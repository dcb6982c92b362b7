//! `--env` and `--secret`. No message here shows a value.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};

use super::flags::reach::ReachFlags;
use crate::config::ApiKeyConfig;

/// For all names and values together.
const LARGEST: usize = 128 << 10;

fn check_name(flag: &str, name: &str) -> anyhow::Result<()> {
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    ensure!(is_name, "{flag}: a variable's name has only letters, digits and _, and does not begin with a digit");
    Ok(())
}

fn own_variable(flag: &str, name: &str) -> anyhow::Result<String> {
    std::env::var(name).ok().with_context(|| format!("{flag} {name}: the server has no variable {name}; set it"))
}

pub fn api_keys(flags: &ReachFlags) -> anyhow::Result<Vec<ApiKeyConfig>> {
    let read = |text: &String| {
        let (name, hosts) = text.split_once('=').context("--secret: write NAME=HOST, as in API_KEY=api.example.com")?;
        check_name("--secret", name)?;
        // One that was read from a file often ends in a line break.
        let value = own_variable("--secret", name)?.trim().to_owned();
        ensure!(!value.is_empty(), "--secret {name}: the server's variable {name} is empty");
        ensure!(!value.contains(char::is_control), "--secret {name}: its value must be one line, to fit in a header");
        Ok(ApiKeyConfig { name: name.into(), value, hosts: hosts.split(',').map(|host| host.trim().into()).collect() })
    };
    flags.secret.iter().map(read).collect()
}

/// All that code can read.
pub fn variables(flags: &ReachFlags, api_keys: &[ApiKeyConfig]) -> anyhow::Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::from_iter(api_keys.iter().map(|key| (key.name.clone(), key.placeholder())));
    for text in &flags.env {
        let (name, value) = text.split_once('=').map_or((text.as_str(), None), |(name, value)| (name, Some(value)));
        check_name("--env", name)?;
        ensure!(api_keys.iter().all(|key| key.name != name), "{name} is given to both --env and --secret; choose one");
        variables.insert(name.into(), value.map_or_else(|| own_variable("--env", name), |value| Ok(value.into()))?);
    }
    let size: usize = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
    ensure!(size <= LARGEST, "--env: all variables together may hold 128 KiB; put more in a mounted file");
    Ok(variables)
}
