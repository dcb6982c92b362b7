//! Which host folders guests see, and where.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use cap_std::fs::{Dir, MetadataExt};
use parking_lot::Mutex;

use super::secrets::{Secrets, resolve};
use crate::config::MountConfig;

const DATA: &str = "/mnt/data";
/// Python itself lives in these.
const RESERVED: &[&str] = &["/lib", "/usr/lib", "/dev", "/proc"];
/// Where libraries look for modules, settings and fonts as they are imported.
const CONSULTED: &[&str] = &[WORKING_FOLDER, "/etc", "/usr"];
const WORKING_FOLDER: &str = "/home/pyodide";

pub struct Mounts(Vec<Arc<Mount>>);

pub struct Mount {
    /// The absolute path in the guest.
    pub point: String,
    pub source: PathBuf,
    pub writable: bool,
    /// Every path is resolved beneath this. Absent until the folder exists.
    root: Mutex<Option<Arc<Dir>>>,
}

/// The components of an absolute guest path, with `.` and `..` worked out.
fn components(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}

impl Mounts {
    pub fn new(config: &MountConfig, secrets: &Secrets) -> anyhow::Result<Self> {
        let mut mounts = Self(Vec::new());
        for volume in &config.volumes {
            Mount::parse(volume, config.home.as_deref())
                .and_then(|mount| mounts.add(mount, secrets))
                .with_context(|| format!("cannot mount {volume}"))?;
        }
        if !mounts.iter().any(|mount| mount.overlaps(DATA)) {
            let source = &config.data_dir;
            let describe = || format!("cannot mount {} at {DATA} (--data-dir)", source.display());
            ensure!(source.is_dir() || !source.exists(), "{}: it is not a folder", describe());
            mounts.add(Mount::new(source, DATA, true), secrets).with_context(describe)?;
            // The data folder comes first, as a shell starts in the first mount.
            mounts.0.rotate_right(1);
        }
        Ok(mounts)
    }

    fn add(&mut self, mount: Mount, secrets: &Secrets) -> anyhow::Result<()> {
        if let Some(other) = self.iter().find(|other| other.overlaps(&mount.point)) {
            bail!("{} overlaps the mount at {}; give each a folder of its own", mount.point, other.point);
        }
        secrets.check(&mount.source, mount.writable)?;
        // Opened now if it exists, before any guest could put something else in its place.
        let _ = mount.root(false);
        self.0.push(mount.into());
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Mount>> {
        self.0.iter()
    }

    pub fn can_affect_imports(&self) -> bool {
        self.iter().any(|mount| CONSULTED.iter().any(|folder| mount.overlaps(folder)))
    }

    /// The mount that holds an absolute guest path, and the path within it.
    pub fn locate(&self, path: &str) -> Option<(Arc<Mount>, String)> {
        let parts = components(path);
        self.iter()
            .filter(|_| path.starts_with('/'))
            .find_map(|mount| Some((mount.clone(), parts.strip_prefix(&components(&mount.point)[..])?.join("/"))))
    }

    /// For a tool's description, which has little room.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        for (shown, mount) in self.iter().enumerate() {
            if text.len() + mount.point.len() > 300 {
                return format!("{text}and {} more", self.0.len() - shown);
            }
            text += &format!("{}{}, ", mount.point, if mount.writable { "" } else { " (read-only)" });
        }
        text.trim_end_matches(", ").into()
    }
}

impl Mount {
    fn new(source: &Path, point: &str, writable: bool) -> Self {
        Self {
            point: format!("/{}", components(point).join("/")),
            source: resolve(source),
            writable,
            root: Mutex::default(),
        }
    }

    fn parse(volume: &str, home: Option<&Path>) -> anyhow::Result<Self> {
        let read_only = volume.strip_suffix(":ro");
        let paths = read_only.or(volume.strip_suffix(":rw")).unwrap_or(volume).rsplit_once(':');
        let (source, point) = paths
            .filter(|(source, point)| !source.is_empty() && point.starts_with('/'))
            .context("write SRC:DST, SRC:DST:ro or SRC:DST:rw, where DST is an absolute path such as /mnt/in")?;
        // Clients start the server without a shell.
        let source = match (Path::new(source).strip_prefix("~"), home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => source.into(),
        };
        let mount = Self::new(&source, point, read_only.is_none());
        ensure!(mount.source.exists(), "{} does not exist; create it or correct the path", mount.source.display());
        ensure!(mount.source.is_dir(), "{} is not a folder; mount the folder that holds it", mount.source.display());
        let hides_home = mount.point != WORKING_FOLDER && Path::new(WORKING_FOLDER).starts_with(&mount.point);
        let reserved = hides_home || RESERVED.iter().any(|reserved| mount.overlaps(reserved));
        ensure!(!reserved, "Python needs {point} for itself; mount it under /mnt");
        Ok(mount)
    }

    fn overlaps(&self, point: &str) -> bool {
        Path::new(point).starts_with(&self.point) || Path::new(&self.point).starts_with(point)
    }

    /// The folder. If `for_writing`, refuses a read-only mount and makes a missing one.
    pub fn root(&self, for_writing: bool) -> io::Result<Arc<Dir>> {
        if for_writing && !self.writable {
            return Err(io::Error::from_raw_os_error(libc::EROFS));
        }
        let mut root = self.root.lock();
        // The user may have deleted the folder and made it again.
        if let Some(dir) = root.as_ref().filter(|dir| dir.dir_metadata().is_ok_and(|meta| meta.nlink() > 0)) {
            return Ok(dir.clone());
        }
        // The path had no links at the start. One that is there now may be a guest's work, through another mount.
        let mut dir = Dir::open_ambient_dir("/", cap_std::ambient_authority())?;
        for name in self.source.iter().skip(1) {
            if for_writing && !dir.exists(name) {
                dir.create_dir(name)?;
            }
            dir = Dir::from_std_file(cap_primitives::fs::open_dir_nofollow(&dir.into_std_file(), name.as_ref())?);
        }
        Ok(root.insert(dir.into()).clone())
    }

    /// Says how the mount can be used now.
    pub fn check(&self) -> anyhow::Result<&'static str> {
        use rustix::fs::{Access, access};
        let nearest = self.source.ancestors().find(|path| path.exists()).unwrap_or(&self.source);
        let needed = if self.writable { Access::READ_OK | Access::WRITE_OK } else { Access::READ_OK };
        access(nearest, needed).with_context(|| format!("cannot use {}", nearest.display()))?;
        Ok(match (self.writable, nearest == self.source) {
            (false, _) => "read-only",
            (true, true) => "writable",
            (true, false) => "made at the first write",
        })
    }
}
