//! Expands the variables in the text of an MCP client's config: environment variables, and the ones that editors
//! define, such as `${workspaceFolder}`. server_entry.rs applies this to commands, URLs and headers.

use std::collections::HashMap;
use std::path::Path;

use anyhow::bail;

#[derive(Clone)]
pub struct Variables(HashMap<String, String>);

impl Variables {
    /// `project` is the folder that the config is for, if it is known.
    pub fn new(environment: &HashMap<String, String>, home: Option<&Path>, project: Option<&Path>) -> Self {
        let base_name = project.and_then(Path::file_name).map(Path::new);
        let editor_variables = [
            ("userHome", home),
            ("workspaceFolder", project),
            ("workspaceRoot", project),
            ("workspaceFolderBasename", base_name),
            ("pathSeparator", Some("/".as_ref())),
            ("/", Some("/".as_ref())),
        ];
        let editor_variables =
            editor_variables.into_iter().filter_map(|(name, path)| Some((name.into(), path?.to_str()?.into())));
        Self(environment.clone().into_iter().chain(editor_variables).collect())
    }

    /// Returns a copy in which `more` is added, overriding variables of the same name.
    pub fn with(&self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(self.0.clone().into_iter().chain(more).collect())
    }

    /// Returns a variable's value. An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Expands `$VAR`, `${VAR}`, `${env:VAR}` and `${VAR:-default}`. An unset bare `$VAR` stays, as it may be part of a
    /// password. Any other unknown variable is an error: were it left out, `${folder}/` would be the whole disk.
    pub fn expand(&self, mut rest: &str) -> anyhow::Result<String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            if let Some((inside, tail)) = after.strip_prefix('{').and_then(|braced| braced.split_once('}')) {
                expanded += self.braced(inside)?;
                rest = tail;
            } else {
                let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
                let (name, tail) = after.split_at(end);
                expanded += &self.0.get(name).cloned().unwrap_or_else(|| format!("${name}"));
                rest = tail;
            }
        }
        Ok(expanded + rest)
    }

    /// Like [`Self::expand`], for a value in a server's `env`. A value that only passes on an unset environment
    /// variable, such as `${TOKEN}`, becomes empty.
    pub fn expand_env_value(&self, text: &str) -> anyhow::Result<String> {
        let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or("?");
        let is_of_environment = name.starts_with("env:") || name == name.to_ascii_uppercase();
        let is_plain = name.trim_start_matches("env:").chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        self.expand(text).or_else(|error| if is_of_environment && is_plain { Ok(String::new()) } else { Err(error) })
    }

    /// Returns the value of `${inside}`.
    fn braced<'a>(&'a self, inside: &'a str) -> anyhow::Result<&'a str> {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        match self.get(name.trim_start_matches("env:")).or(default) {
            Some(value) => Ok(value),
            None if name.starts_with("workspace") => {
                bail!("its config needs ${{{name:.60}}}, which is known for a project's config, or with --mcp-project")
            }
            None if name.starts_with("input:") => {
                bail!(
                    "its config needs ${{{name:.60}}}, which only an editor can ask for; use ${{env:NAME}} or envFile"
                )
            }
            None => bail!("its config needs ${{{name:.60}}}, which is not set"),
        }
    }
}
