//! Which host folders guests see, and where.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use cap_std::fs::{Dir, MetadataExt};
use parking_lot::Mutex;

use super::secrets::{Secrets, resolve};
use crate::config::{MountConfig, Users};

const DATA: &str = "/mnt/data";
/// Python itself lives in these.
const RESERVED: &[&str] = &["/lib", "/usr/lib", "/dev", "/proc"];
/// Where libraries look for modules, settings and fonts as they are imported.
const CONSULTED: &[&str] = &[WORKING_FOLDER, "/etc", "/usr"];
const WORKING_FOLDER: &str = "/home/pyodide";

/// In a source, this stands for the id of each owner.
const OWNER: &str = "{owner}";
/// No owner has this id.
const NOBODY: &str = "nobody";

/// All mounts as the flags give them, where a source may be a folder for each owner.
pub struct MountTable {
    mounts: Vec<Arc<Mount>>,
    users: Users,
}

/// The mounts as one owner has them. They come in the same order for all.
#[derive(Clone)]
pub struct Mounts(Arc<[Arc<Mount>]>);

pub struct Mount {
    /// The absolute path in the guest.
    pub point: String,
    pub source: PathBuf,
    pub writable: bool,
    /// Whether each owner has a folder of their own.
    pub is_private: bool,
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

impl MountTable {
    pub fn new(config: &MountConfig, secrets: &Secrets) -> anyhow::Result<Self> {
        let mut table = Self { mounts: Vec::new(), users: config.users };
        for volume in &config.volumes {
            Mount::parse(volume, config.home.as_deref())
                .and_then(|mount| table.add(mount, secrets))
                .with_context(|| format!("cannot mount {volume}"))?;
        }
        if !table.mounts.iter().any(|mount| mount.overlaps(DATA)) {
            let source = &config.data_dir;
            let describe = || format!("cannot mount {} at {DATA} (--data-dir)", source.display());
            let mount = Mount::new(source, DATA, true);
            ensure!(mount.base().is_dir() || !mount.base().exists(), "{}: it is not a folder", describe());
            table.add(mount, secrets).with_context(describe)?;
            // The data folder comes first, as a shell starts in the first mount.
            table.mounts.rotate_right(1);
        }
        for shared in table.mounts.iter().filter(|mount| !mount.is_private) {
            let describe = || format!("cannot mount {} at {}", shared.source.display(), shared.point);
            table.check_privacy(&shared.source).with_context(describe)?;
        }
        Ok(table)
    }

    fn add(&mut self, mount: Mount, secrets: &Secrets) -> anyhow::Result<()> {
        if let Some(other) = self.mounts.iter().find(|other| other.overlaps(&mount.point)) {
            bail!("{} overlaps the mount at {}; give each a folder of its own", mount.point, other.point);
        }
        // Of all ids, only this one could be in the path of something else by chance.
        secrets.check(&mount.source_for("local"), mount.writable)?;
        if !mount.is_private {
            // Opened now if it exists, before any guest could put something else in its place.
            let _ = mount.root(false);
        }
        self.mounts.push(mount.into());
        Ok(())
    }

    /// Fails if `folder`, which all owners can read, holds the folders of each.
    pub fn check_privacy(&self, folder: &Path) -> anyhow::Result<()> {
        match self.mounts.iter().find(|mount| mount.is_private && mount.base().starts_with(folder)) {
            Some(mount) => {
                bail!("it would expose every owner's folder ({}); move one of the two", mount.source.display())
            }
            None => Ok(()),
        }
    }

    /// `owner` is an owner's id.
    pub fn of(&self, owner: &str) -> Mounts {
        self.view(owner, true)
    }

    /// For interpreters that serve all owners. To them, each private mount is empty and read-only.
    pub fn of_nobody(&self) -> Mounts {
        self.view(NOBODY, false)
    }

    fn view(&self, owner: &str, may_write: bool) -> Mounts {
        let own = |mount: &Mount| Mount {
            point: mount.point.clone(),
            source: mount.source_for(owner),
            writable: mount.writable && may_write,
            is_private: true,
            root: Mutex::default(),
        };
        Mounts(
            self.mounts.iter().map(|mount| if mount.is_private { own(mount).into() } else { mount.clone() }).collect(),
        )
    }

    pub fn points(&self) -> Vec<String> {
        self.mounts.iter().map(|mount| mount.point.clone()).collect()
    }

    pub fn any_is_writable(&self) -> bool {
        self.mounts.iter().any(|mount| mount.writable)
    }

    pub fn can_affect_imports(&self) -> bool {
        self.mounts.iter().any(|mount| CONSULTED.iter().any(|folder| mount.overlaps(folder)))
    }

    /// For a tool's description, which has little room.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        for (shown, mount) in self.mounts.iter().enumerate() {
            if text.len() + mount.point.len() > 300 {
                return format!("{text}and {} more", self.mounts.len() - shown);
            }
            let viewers = match self.users {
                Users::One => None,
                Users::Alike => Some("every client of this server sees it"),
                Users::Owners if mount.is_private => Some("private to this user"),
                Users::Owners => Some("every user of this server sees it"),
            };
            let remarks = Vec::from_iter((!mount.writable).then_some("read-only").into_iter().chain(viewers));
            text += &match remarks.is_empty() {
                true => format!("{}, ", mount.point),
                false => format!("{} ({}), ", mount.point, remarks.join("; ")),
            };
        }
        text.trim_end_matches(", ").into()
    }
}

impl Mounts {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Mount>> {
        self.0.iter()
    }

    /// The mount that holds an absolute guest path, and the path within it.
    pub fn locate(&self, path: &str) -> Option<(Arc<Mount>, String)> {
        let parts = components(path);
        self.iter()
            .filter(|_| path.starts_with('/'))
            .find_map(|mount| Some((mount.clone(), parts.strip_prefix(&components(&mount.point)[..])?.join("/"))))
    }
}

fn names_owner(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains(OWNER))
}

impl Mount {
    fn new(source: &Path, point: &str, writable: bool) -> Self {
        let (point, source) = (format!("/{}", components(point).join("/")), resolve(source));
        Self { point, is_private: names_owner(&source), source, writable, root: Mutex::default() }
    }

    /// The part of its source that is the same for all owners.
    fn base(&self) -> &Path {
        self.source.ancestors().find(|path| !names_owner(path)).unwrap_or(&self.source)
    }

    fn source_for(&self, owner: &str) -> PathBuf {
        self.source.to_str().map_or_else(|| self.source.clone(), |text| text.replace(OWNER, owner).into())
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
        let base = mount.base();
        ensure!(base.exists(), "{} does not exist; create it or correct the path", base.display());
        ensure!(base.is_dir(), "{} is not a folder; mount the folder that holds it", base.display());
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
                // Another owner's first write may be making it too.
                dir.create_dir(name).or_else(|error| if dir.exists(name) { Ok(()) } else { Err(error) })?;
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
            (true, _) if self.is_private => "one for each owner, made at the first write",
            (true, true) => "writable",
            (true, false) => "made at the first write",
        })
    }
}
