//! The process of Playwright's driver, and its pipes.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::chromium;
use super::folder::Folder;
use crate::blocking::blocking;
use crate::config::BrowserConfig;
use crate::process::KillGuard;

pub const MAX_MESSAGE: usize = 128 << 20;
/// Chromium hands a `mailto:` link to the first of these without asking, and may use the others.
const DESKTOP_HELPERS: &[&str] = &["xdg-email", "xdg-mime", "xdg-open", "xdg-settings"];

pub type Input = FramedWrite<ChildStdin, LengthDelimitedCodec>;
pub type Output = FramedRead<ChildStdout, LengthDelimitedCodec>;

/// Dropping this kills the driver and its browsers, and then deletes their files.
pub struct Driver {
    leash: KillGuard,
    child: Child,
    pub folder: Folder,
}

impl Driver {
    /// `installed` is the folder in which the driver is unpacked.
    pub async fn start(installed: &Path, config: &BrowserConfig) -> anyhow::Result<(Self, Input, Output)> {
        let temp_dir = config.temp_dir.clone();
        let folder =
            blocking(move || Folder::new(&temp_dir)).await.context("cannot make a temporary folder for the browser")?;
        let preload = folder.path.join("preload.cjs");
        tokio::fs::write(&preload, include_str!("preload.cjs")).await?;
        let path = path_without_helpers(&folder.path.join("bin"), &config.search_path).await?;

        let leash = KillGuard::new()?;
        let mut command = Command::new(installed.join("node"));
        command.arg("--use-system-ca").arg("--require").arg(preload);
        command.arg(installed.join("package/cli.js")).arg("run-driver");
        command.env_clear().envs(config.inherited.iter().cloned());
        command.env("PATH", path).env("HOME", folder.home()).env("TMPDIR", &folder.path).env("PW_LANG_NAME", "python");
        command.current_dir(&folder.path).process_group(leash.group.as_raw_nonzero().get());
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(crate::stderr::for_child()).spawn();
        let mut child = child.context("cannot run Playwright's driver from the cache")?;

        let codec = LengthDelimitedCodec::builder().little_endian().max_frame_length(MAX_MESSAGE).new_codec();
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("the driver has no pipes")?;
        Ok((Self { leash, child, folder }, FramedWrite::new(input, codec.clone()), FramedRead::new(output, codec)))
    }

    /// As dropping it does, but off the server's one thread.
    pub async fn end(self) {
        let Self { leash, mut child, folder } = self;
        drop(leash);
        let _ = child.wait().await;
        let _ = tokio::task::spawn_blocking(move || drop(folder)).await;
    }
}

/// The server's `PATH`, which Chromium's start-up script needs, behind a new folder of helpers that do nothing.
async fn path_without_helpers(folder: &Path, search_path: &OsStr) -> anyhow::Result<OsString> {
    let nothing = chromium::on_path("false", search_path).unwrap_or("/usr/bin/false".into());
    tokio::fs::create_dir(folder).await?;
    for name in DESKTOP_HELPERS {
        tokio::fs::symlink(&nothing, folder.join(name)).await?;
    }
    Ok(std::env::join_paths([folder.to_owned()].into_iter().chain(std::env::split_paths(search_path)))?)
}
