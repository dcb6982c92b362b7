//! The mounts: which folders of the host guests see, and where. An owner is whoever holds one token, and a mount's
//! source may name a folder of its own for each owner.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;

use super::root::{Root, host_path};
use crate::broker::host_paths::{is_within, resolve};
use crate::broker::protected_paths::ProtectedPaths;
use crate::broker::protected_paths::hidden::HiddenPaths;
use crate::config::{MountAudience, MountConfig, Volume};

const DATA: &str = "/mnt/data";
/// Python itself lives in these folders, so no mount may overlap one.
const RESERVED: &[&str] = &["/lib", "/usr/lib", "/dev", "/proc"];
/// Where libraries look for modules, settings and fonts as they are imported.
const READ_BY_IMPORTS: &[&str] = &[WORKING_FOLDER, "/etc", "/usr"];
const WORKING_FOLDER: &str = "/home/pyodide";

/// In the source of a mount, this text stands for the id of each owner.
const OWNER: &str = "{owner}";
/// No owner has this id.
const NOBODY: &str = "nobody";

/// All mounts as the flags give them, where a source may be a folder for each owner.
pub struct MountTable {
    mounts: Vec<Arc<Mount>>,
    users: MountAudience,
}

/// The mounts as one owner has them. Every owner has them in the same order.
#[derive(Clone)]
pub struct Mounts(Arc<[Arc<Mount>]>);

pub struct Mount {
    /// The absolute path in the guest.
    pub point: String,
    pub source: PathBuf,
    pub writable: bool,
    /// Whether each owner has a folder of their own.
    pub is_private: bool,
    /// The part of the source that is never made anew. If it has gone, its disk may have been unplugged.
    required: PathBuf,
    hidden: HiddenPaths,
    /// Every path is resolved beneath this. Absent until the folder exists.
    root: Mutex<Option<Arc<Root>>>,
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
    pub fn new(config: &MountConfig, protected_paths: &ProtectedPaths) -> anyhow::Result<Self> {
        let mut table = Self { mounts: Vec::new(), users: config.users };
        for volume in &config.volumes {
            Mount::of_volume(volume)
                .and_then(|mount| table.add(mount, protected_paths))
                .with_context(|| format!("cannot mount {}:{}", volume.source.display(), volume.point))?;
        }
        if !table.mounts.iter().any(|mount| mount.overlaps(DATA)) {
            let source = &config.data_dir;
            let describe = || format!("cannot mount {} at {DATA} (--data-dir)", source.display());
            let mount = Mount::new(source, DATA, true);
            ensure!(mount.base().is_dir() || !mount.base().exists(), "{}: it is not a folder", describe());
            table.add(mount, protected_paths).with_context(describe)?;
            // The data folder comes first, as a shell starts in the first mount.
            table.mounts.rotate_right(1);
        }
        for shared in table.mounts.iter().filter(|mount| !mount.is_private) {
            let describe = || format!("cannot mount {} at {}", shared.source.display(), shared.point);
            table.check_privacy(&shared.source).with_context(describe)?;
        }
        Ok(table)
    }

    fn add(&mut self, mut mount: Mount, protected_paths: &ProtectedPaths) -> anyhow::Result<()> {
        if let Some(other) = self.mounts.iter().find(|other| other.overlaps(&mount.point)) {
            bail!("{} overlaps the mount at {}; give each a folder of its own", mount.point, other.point);
        }
        mount.hidden = protected_paths.hidden_in_mounts.beneath(mount.base());
        // Of all ids, only this one could be in the path of something else by chance.
        protected_paths.check_except(&mount.source_for("local"), mount.writable, &mount.hidden)?;
        if !mount.is_private {
            // Opened now if it exists, before any guest could put something else in its place.
            let _ = mount.root(false);
        }
        self.mounts.push(mount.into());
        Ok(())
    }

    /// Fails if `folder`, which all owners can read, holds the folders of each.
    pub fn check_privacy(&self, folder: &Path) -> anyhow::Result<()> {
        match self.mounts.iter().find(|mount| mount.is_private && is_within(mount.base(), folder)) {
            Some(mount) => {
                bail!("it would expose every owner's folder ({}); move one of the two", mount.source.display())
            }
            None => Ok(()),
        }
    }

    /// The mounts of the owner with this id.
    pub fn of(&self, owner: &str) -> Mounts {
        self.view(owner, true)
    }

    /// The mounts of interpreters that serve all owners. To those, each private mount is empty and read-only.
    pub fn of_nobody(&self) -> Mounts {
        self.view(NOBODY, false)
    }

    fn view(&self, owner: &str, may_write: bool) -> Mounts {
        let own = |mount: &Mount| Mount {
            point: mount.point.clone(),
            source: mount.source_for(owner),
            writable: mount.writable && may_write,
            is_private: true,
            required: mount.required.clone(),
            hidden: mount.hidden.clone(),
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

    /// Whether a file of a mount could change what importing a package does.
    pub fn can_affect_imports(&self) -> bool {
        self.mounts.iter().any(|mount| READ_BY_IMPORTS.iter().any(|folder| mount.overlaps(folder)))
    }

    /// Names the mounts for a tool's description, which has little room.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        for (shown, mount) in self.mounts.iter().enumerate() {
            if text.len() + mount.point.len() > 300 {
                return format!("{text}and {} more", self.mounts.len() - shown);
            }
            let viewers = match self.users {
                MountAudience::One => None,
                MountAudience::Shared => Some("every client of this server sees it"),
                MountAudience::Owners if mount.is_private => Some("private to this user"),
                MountAudience::Owners => Some("every user of this server sees it"),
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
    /// Writable mounts of the folders that an undo journal names: each a source and a point. None is made if missing.
    pub fn of_folders<'a>(folders: impl IntoIterator<Item = (&'a PathBuf, &'a String)>) -> Self {
        let mount = |(source, point): (&PathBuf, &String)| {
            let (source, required, (hidden, root)) = (source.clone(), source.clone(), Default::default());
            Arc::new(Mount { point: point.clone(), source, writable: true, is_private: false, required, hidden, root })
        };
        Self(folders.into_iter().map(mount).collect())
    }

    /// The writable mount that holds an absolute path on the host, and the path within that mount.
    pub(super) fn locate_host_path(&self, path: &Path) -> Option<(&Arc<Mount>, PathBuf)> {
        let writable = self.iter().filter(|mount| mount.writable);
        // Of nested folders the outermost is chosen, as only through that can the inner folder itself be changed.
        let holding = writable.filter_map(|mount| Some((mount, path.strip_prefix(&mount.source).ok()?.to_owned())));
        holding.min_by_key(|(mount, _)| mount.source.as_os_str().len())
    }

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
        let (required, hidden, root) = Default::default();
        Self { point, is_private: names_owner(&source), source, writable, required, hidden, root }
    }

    /// The part of the source that is the same for all owners.
    fn base(&self) -> &Path {
        self.source.ancestors().find(|path| !names_owner(path)).unwrap_or(&self.source)
    }

    fn source_for(&self, owner: &str) -> PathBuf {
        self.source.to_str().map_or_else(|| self.source.clone(), |text| text.replace(OWNER, owner).into())
    }

    fn of_volume(Volume { source, point, writable }: &Volume) -> anyhow::Result<Self> {
        let mut mount = Self::new(source, point, *writable);
        mount.required = mount.base().into();
        let base = mount.base();
        ensure!(base.exists(), "{} does not exist; create it or correct the path", base.display());
        ensure!(base.is_dir(), "{} is not a folder; mount the folder that holds it", base.display());
        let hides_home = mount.point != WORKING_FOLDER && Path::new(WORKING_FOLDER).starts_with(&mount.point);
        let reserved = hides_home || RESERVED.iter().any(|reserved| mount.overlaps(reserved));
        ensure!(!reserved, "Python needs {point} for itself; mount it under /mnt");
        Ok(mount)
    }

    /// Where `path` of the mount is on the host. Its last part is followed only if `follows_link`. Blocks.
    pub fn host_path(&self, path: &str, follows_link: bool) -> PathBuf {
        if follows_link { resolve(&self.source.join(path)) } else { host_path(&self.source, path.as_ref()) }
    }

    fn overlaps(&self, point: &str) -> bool {
        Path::new(point).starts_with(&self.point) || Path::new(&self.point).starts_with(point)
    }

    /// The folder that is now at the source. If `for_writing`, refuses a read-only mount and makes a missing data
    /// folder or owner's folder.
    pub(super) fn root(&self, for_writing: bool) -> io::Result<Arc<Root>> {
        if for_writing && !self.writable {
            return Err(io::Error::from_raw_os_error(libc::EROFS));
        }
        let mut root = self.root.lock();
        root.take_if(|root| !root.is_in_place());
        if let Some(root) = root.as_ref() {
            return Ok(root.clone());
        }
        let may_create = |folder: &Path| for_writing && !self.required.starts_with(folder);
        Ok(root.insert(Root::open(&self.source, self.hidden.clone(), may_create)?.into()).clone())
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
