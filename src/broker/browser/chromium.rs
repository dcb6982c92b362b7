//! Finds Chromium on the host, and sets the arguments with which Playwright's driver launches it. A guest can choose
//! neither: message_filter.rs replaces a guest's launch options with [`launch_parameters`].

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::config::BrowserConfig;

pub const HOW_TO_GET_CHROMIUM: &str = "Install it (on Debian, `apt install chromium`; on macOS, Google Chrome), \
    or name its executable with --browser-path, and start the server again.";

const EXECUTABLE_NAMES: &[&str] = &["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"];
const MACOS_EXECUTABLES: &[&str] = &[
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

const ARGUMENTS: &[&str] = &[
    // Each context is given the server's proxy. Traffic that belongs to no context is Chromium's own, and
    // goes to a proxy whose name the next rule keeps from being looked up.
    "--proxy-server=socks5://nowhere.invalid:1",
    "--proxy-bypass-list=<-loopback>",
    // The proxy looks names up, after the policy. Chromium would also do so to prefetch.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // UDP would pass the proxy by. The full browser and the headless shell spell the WebRTC switch differently.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    // These features send from a page's own context. Autofill describes each form that Chromium sees.
    "--disable-features=AutofillServerCommunication,Translate",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--disable-gpu",
];

/// Returns Chromium's executable, or `None` if no setting names one and none is installed.
pub fn find(config: &BrowserConfig) -> anyhow::Result<Option<PathBuf>> {
    let Some(named) = &config.executable else {
        return Ok(EXECUTABLE_NAMES
            .iter()
            .chain(MACOS_EXECUTABLES)
            .find_map(|name| on_path(name, &config.search_path)));
    };
    let in_working_folder = || on_path(std::path::absolute(named).ok()?, &config.search_path);
    let found = on_path(named, &config.search_path).or_else(in_working_folder);
    ensure!(
        found.is_some(),
        "--browser-path {}: that is not an executable file; give Chromium's path",
        named.display()
    );
    Ok(found)
}

/// Returns the executable of that name or absolute path. A relative folder in `search_path` is skipped, as it may be a
/// mount.
pub fn on_path(name: impl AsRef<OsStr>, search_path: &OsStr) -> Option<PathBuf> {
    let found = which::which_in_all(&name, Some(search_path), "").ok()?;
    found.into_iter().find(|path| path.is_absolute())
}

/// Returns the parameters of `BrowserType.launch`. The driver adds a new profile in its temporary folder.
pub fn launch_parameters(executable: &Path) -> Value {
    json!({
        "executablePath": executable.to_string_lossy(),
        "args": ARGUMENTS,
        "headless": true,
        // Chromium refuses to start its sandbox as root.
        "chromiumSandbox": !rustix::process::geteuid().is_root(),
    })
}
