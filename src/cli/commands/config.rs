//! `pyodide-mcp config`, and the command line by which a client starts a server like this one.
//!
//! A client starts it in some other folder, with no shell and few variables. So each path is made absolute, and what
//! the environment says becomes a flag.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use crate::broker::{MountTable, ProtectedPaths};
use crate::cli::flags::Cli;
use crate::cli::flags::Flag;
use crate::cli::paths::expand_home;
use crate::cli::settings::variable;
use crate::clients::Client;
use crate::config::{Config, Launch};

const FLAGS_OF_VARIABLES: &[(&str, &str)] = &[
    ("data-dir", "PYODIDE_DATA_DIR"),
    ("cache-dir", "PYODIDE_CACHE_DIR"),
    ("state", "PYODIDE_STATE"),
    ("package-base-url", "PYODIDE_PACKAGE_BASE_URL"),
];
/// Each takes a path, or for some a URL. A volume begins with its path.
const FOLDER_FLAGS: &[&str] = &["data-dir", "cache-dir", "state", "package-base-url", "volume"];
const HTTP_FLAGS: &[&str] = &[
    "sse",
    "streamable",
    "port",
    "host",
    "token",
    "token-file",
    "oauth-issuer",
    "oauth-audience",
    "oauth-scope",
    "no-auth",
    "allow-origin",
    "public-host",
    "public-url",
    "max-upload",
    "link-lifetime",
];

pub fn print_config(cli: &Cli, config: &Config, client: &Client) -> anyhow::Result<ExitCode> {
    let flags = flags_in_force(cli);
    for (name, value) in &flags {
        ensure!(
            !HTTP_FLAGS.contains(&name.as_str()),
            "--{name} is for HTTP; such a server's console shows its configs"
        );
        let value = value.as_deref().unwrap_or_default();
        let reads_variable = name == "secret" || (name == "env" && !value.contains('=')) || value.starts_with("s3://");
        ensure!(
            !reads_variable,
            "--{name} {value} needs variables that the client would not pass on; leave it out here, and add it to the \
             config by hand with those variables under `env`"
        );
    }
    MountTable::new(&config.mounts, &ProtectedPaths::default())?;
    let launch = launch_with(flags)?;
    crate::cli::process::complain(format_args!("Add this to {}, and restart {}:", client.file(&launch), client.title));
    std::io::stdout().write_all(client.config_to_start(&launch).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// For the console. It has this server's folders and no other flag, as a URL or a variable may hold a password.
pub fn with_same_folders(cli: &Cli) -> anyhow::Result<Launch> {
    let is_folder = |(name, value): &Flag| {
        FOLDER_FLAGS.contains(&name.as_str()) && value.as_ref().is_some_and(|value| !value.contains("://"))
    };
    launch_with(flags_in_force(cli).into_iter().filter(is_folder).collect())
}

fn flags_in_force(cli: &Cli) -> Vec<Flag> {
    let mut flags = cli.given.clone();
    for (flag, name) in FLAGS_OF_VARIABLES {
        let value = variable(name).or((*flag == "data-dir").then(|| "data".into()));
        if value.is_some() && flags.iter().all(|(given, _)| given != flag) {
            flags.push((flag.to_string(), value));
        }
    }
    flags
}

fn absolute(path: &str) -> anyhow::Result<String> {
    let absolute = std::path::absolute(expand_home(path)?);
    Ok(absolute.with_context(|| format!("cannot make the path {path:?} absolute"))?.to_string_lossy().into())
}

fn launch_with(flags: Vec<Flag>) -> anyhow::Result<Launch> {
    let names_workspace = flags.iter().any(|(name, _)| name == "workspace");
    let mut arguments = Vec::new();
    for (name, value) in flags {
        let Some(value) = value else {
            arguments.push(format!("--{name}"));
            continue;
        };
        let is_path = match name.as_str() {
            "mcp-config" => true,
            // Without a slash it is looked up on PATH.
            "browser-path" => value.contains('/'),
            name => FOLDER_FLAGS.contains(&name) && !value.contains("://") && !value.trim().is_empty(),
        };
        let value = match value.split_once(':') {
            Some((source, rest)) if is_path && name == "volume" => format!("{}:{rest}", absolute(source)?),
            _ if is_path => absolute(&value)?,
            _ => value,
        };
        match value.starts_with('-') {
            true => arguments.push(format!("--{name}={value}")),
            false => arguments.extend([format!("--{name}"), value]),
        }
    }
    let program = std::env::current_exe().context("cannot find this program's own path")?.to_string_lossy().into();
    Ok(Launch { program, arguments, names_workspace, wsl: variable("WSL_DISTRO_NAME"), home: dirs::home_dir() })
}
