//! Starts and ends Playwright's driver, the Node.js process that controls Chromium. connection.rs runs one driver for
//! each connection, and exchanges length-prefixed JSON messages with it over its standard input and output.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::chromium;
use super::folder::DriverFolder;
use crate::blocking::blocking;
use crate::config::BrowserConfig;
use crate::process::KillGuard;

pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// Chromium hands a `mailto:` link to the first of these programs without asking, and may use the others.
const DESKTOP_HELPERS: &[&str] = &["xdg-email", "xdg-mime", "xdg-open", "xdg-settings"];

pub type DriverInput = FramedWrite<ChildStdin, LengthDelimitedCodec>;
pub type DriverOutput = FramedRead<ChildStdout, LengthDelimitedCodec>;

/// Dropping this kills the driver and its browsers, and then deletes their files.
pub struct Driver {
    kill_guard: KillGuard,
    child: Child,
    pub folder: DriverFolder,
}

impl Driver {
    /// `driver_folder` is the folder in which the driver is unpacked.
    pub async fn start(
        driver_folder: &Path,
        config: &BrowserConfig,
    ) -> anyhow::Result<(Self, DriverInput, DriverOutput)> {
        let temp_dir = config.temp_dir.clone();
        let folder = blocking(move || DriverFolder::new(&temp_dir))
            .await
            .context("cannot make a temporary folder for the browser")?;
        let preload = folder.path.join("preload.cjs");
        tokio::fs::write(&preload, include_str!("preload.cjs")).await?;
        let path = path_without_helpers(&folder.path.join("bin"), &config.search_path).await?;

        let kill_guard = KillGuard::new()?;
        let mut command = Command::new(driver_folder.join("node"));
        command.arg("--use-system-ca").arg("--require").arg(preload);
        command.arg(driver_folder.join("package/cli.js")).arg("run-driver");
        command.env_clear().envs(config.inherited.iter().cloned());
        command.env("PATH", path).env("HOME", folder.home()).env("TMPDIR", &folder.path).env("PW_LANG_NAME", "python");
        command.current_dir(&folder.path).process_group(kill_guard.group.as_raw_nonzero().get());
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(crate::stderr::for_child()).spawn();
        let mut child = child.context("cannot run Playwright's driver from the cache")?;

        let codec = LengthDelimitedCodec::builder().little_endian().max_frame_length(MAX_MESSAGE_BYTES).new_codec();
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("the driver has no pipes")?;
        Ok((Self { kill_guard, child, folder }, FramedWrite::new(input, codec.clone()), FramedRead::new(output, codec)))
    }

    /// Does what dropping the driver does, but without blocking the server's one thread.
    pub async fn end(self) {
        let Self { kill_guard, mut child, folder } = self;
        drop(kill_guard);
        let _ = child.wait().await;
        let _ = tokio::task::spawn_blocking(move || drop(folder)).await;
    }
}

/// Returns the driver's `PATH`: first `folder`, made here with stand-ins for [`DESKTOP_HELPERS`] that do nothing, and
/// then the server's own `PATH`, which Chromium's start-up script needs.
async fn path_without_helpers(folder: &Path, search_path: &OsStr) -> anyhow::Result<OsString> {
    let false_program = chromium::on_path("false", search_path).unwrap_or("/usr/bin/false".into());
    tokio::fs::create_dir(folder).await?;
    for name in DESKTOP_HELPERS {
        tokio::fs::symlink(&false_program, folder.join(name)).await?;
    }
    Ok(std::env::join_paths([folder.to_owned()].into_iter().chain(std::env::split_paths(search_path)))?)
}
