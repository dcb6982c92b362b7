//! Which Chromium runs, and how. Nothing here is a guest's to choose.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::cli::variable;

pub const HOW_TO_GET_CHROMIUM: &str = "Install it (on Debian, `apt install chromium`; on macOS, Google Chrome), \
    or name its executable with --browser-path, and start the server again.";

const NAMES: &[&str] = &["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"];
const APPLICATIONS: &[&str] = &[
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

const ARGUMENTS: &[&str] = &[
    // Each context is given the server's proxy. What belongs to none is Chromium's own traffic, and
    // goes to a proxy whose name the next rule keeps from being looked up.
    "--proxy-server=socks5://nowhere.invalid:1",
    "--proxy-bypass-list=<-loopback>",
    // The proxy looks names up, after the policy. Chromium would also do so to prefetch.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // UDP would pass the proxy by. The full browser and the headless shell spell the first differently.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    // These go out from a page's own context. The first describes each form that Chromium sees.
    "--disable-features=AutofillServerCommunication,Translate",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--disable-gpu",
];

/// None if no setting names one and none is installed.
pub fn find(setting: Option<&Path>) -> anyhow::Result<Option<PathBuf>> {
    let Some(named) = setting.map(PathBuf::from).or_else(|| variable("PYODIDE_BROWSER_PATH").map(PathBuf::from)) else {
        let application = || APPLICATIONS.iter().map(PathBuf::from).find(|path| runs(path));
        return Ok(NAMES.iter().find_map(|name| on_path(Path::new(name))).or_else(application));
    };
    let path = std::path::absolute(on_path(&named).filter(|_| named.iter().count() == 1).as_ref().unwrap_or(&named))?;
    ensure!(runs(&path), "--browser-path {}: that is not an executable file; give Chromium's path", named.display());
    Ok(Some(path))
}

pub fn on_path(name: &Path) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(|path| runs(path))
}

fn runs(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The parameters of `BrowserType.launch`. The driver adds a new profile in its temporary folder.
pub fn launch_parameters(executable: &Path) -> Value {
    json!({
        "executablePath": executable.to_string_lossy(),
        "args": ARGUMENTS,
        "headless": true,
        // Chromium refuses to start its sandbox as root.
        "chromiumSandbox": !rustix::process::geteuid().is_root(),
    })
}
