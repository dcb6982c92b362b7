//! A view of the mounts' files that can be changed in memory, to see how they were before some records.
//!
//! The view begins as the files on disk, and reads those only when asked. Every method may block.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::{Metadata, MetadataExt, OpenOptions};
use twox_hash::XxHash3_128;

use super::format::{Attributes, FileKind, FileTime, Fingerprint, StoredBytes};
use super::path_map::{PathMap, descendants, move_descendants, take_descendants};
use crate::broker::fs::files::read_at;
use crate::broker::fs::mounts::Mounts;
use crate::broker::fs::sqlite;
use crate::broker::host_paths::FileId;

/// A file up to this size is hashed whole. Of a larger one, only the two ends are.
const MAX_HASHED_BYTES: u64 = 1 << 20;
const HASHED_END_BYTES: u64 = 64 << 10;

pub struct Tree<'a> {
    mounts: &'a Mounts,
    /// What differs from the disk.
    changed: PathMap<Node>,
    /// The files that have been looked at, so that all hard links to one file share a view.
    files: HashMap<FileId, Rc<RefCell<FileView>>>,
}

#[derive(Clone)]
pub enum Node {
    Absent,
    /// The path cannot be looked at, for this reason.
    Unreachable(String),
    /// `on_disk` is the folder whose content this one has, apart from what the view has changed.
    Folder {
        attributes: Attributes,
        on_disk: Option<PathBuf>,
    },
    /// Anything but a folder. Only a regular file can be read.
    File(Rc<RefCell<FileView>>),
}

#[derive(Clone)]
pub struct FileView {
    pub attributes: Attributes,
    pub base: Base,
    /// Old bytes that go over the base, each over the earlier ones: the offset, the bytes and their entry's folder.
    pub patches: Vec<(u64, StoredBytes, Rc<Path>)>,
    /// False if something else has changed the file since, so that the base and the patches do not fit together.
    pub is_exact: bool,
}

#[derive(Clone)]
pub enum Base {
    /// A file on a mount. `changed` is its inode's change time.
    Mounted {
        path: PathBuf,
        id: FileId,
        changed: FileTime,
    },
    /// A hard link in a journal entry.
    Kept(PathBuf),
    Empty,
}

impl Node {
    pub fn attributes(&self) -> Option<Attributes> {
        match self {
            Self::Folder { attributes, .. } => Some(*attributes),
            Self::File(file) => Some(file.borrow().attributes),
            Self::Absent | Self::Unreachable(_) => None,
        }
    }

    pub fn file(view: FileView) -> Self {
        Self::File(Rc::new(view.into()))
    }
}

impl<'a> Tree<'a> {
    pub fn new(mounts: &'a Mounts) -> Self {
        Self { mounts, changed: PathMap::new(), files: HashMap::new() }
    }

    pub fn get(&mut self, path: &Path) -> Node {
        match path.ancestors().find_map(|ancestor| Some((ancestor, self.changed.get(ancestor)?.clone()))) {
            None => self.load(path),
            Some((ancestor, node)) if ancestor == path => node,
            Some((ancestor, Node::Folder { on_disk: Some(folder), .. })) => {
                self.load(&folder.join(path.strip_prefix(ancestor).unwrap_or(path)))
            }
            Some(_) => Node::Absent,
        }
    }

    fn load(&mut self, path: &Path) -> Node {
        let Some((mount, inner)) = self.mounts.locate_host_path(path) else {
            return Node::Unreachable("its folder is not a writable mount now".into());
        };
        let Ok(root) = mount.root(false) else { return Node::Unreachable("its mount's folder is gone".into()) };
        match root.symlink_metadata(inner) {
            Ok(meta) if meta.is_dir() => Node::Folder { attributes: Attributes::of(&meta), on_disk: Some(path.into()) },
            Ok(meta) => {
                let (id, changed) = ((meta.dev(), meta.ino()), (meta.ctime(), meta.ctime_nsec()));
                self.shared_view(&meta, Base::Mounted { path: path.into(), id, changed })
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Node::Absent,
            Err(error) => Node::Unreachable(error.to_string()),
        }
    }

    /// The view of the file that `meta` describes, which begins as `base` if it is new.
    pub fn shared_view(&mut self, meta: &Metadata, base: Base) -> Node {
        let view = || FileView { attributes: Attributes::of(meta), base, patches: Vec::new(), is_exact: true };
        Node::File(self.files.entry((meta.dev(), meta.ino())).or_insert_with(|| Rc::new(view().into())).clone())
    }

    /// Puts `node` at `path`, in place of all that was there and beneath it.
    pub fn replace(&mut self, path: &Path, node: Node) {
        take_descendants(&mut self.changed, path);
        self.changed.insert(path.into(), node);
    }

    pub fn set_attributes(&mut self, path: &Path, attributes: Attributes) {
        match self.get(path) {
            Node::Folder { on_disk, .. } => {
                drop(self.changed.insert(path.into(), Node::Folder { attributes, on_disk }))
            }
            Node::File(file) => file.borrow_mut().attributes = attributes,
            Node::Absent | Node::Unreachable(_) => {}
        }
    }

    pub fn rename(&mut self, from: &Path, to: &Path) {
        let node = self.get(from);
        self.replace(to, node);
        move_descendants(&mut self.changed, from, to);
        self.changed.insert(from.into(), Node::Absent);
    }

    /// The paths of all that is in a folder.
    pub fn children(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if let Node::Folder { on_disk: Some(on_disk), .. } = self.get(folder)
            && let Some((mount, inner)) = self.mounts.locate_host_path(&on_disk)
            && let Ok(root) = mount.root(false)
            && let Ok(listing) = root.read_dir(inner)
        {
            paths.extend(listing.map(|found| folder.join(found.file_name())));
        }
        paths.retain(|path| !self.changed.contains_key(path));
        let changed = descendants(&self.changed, folder).filter(|(path, _)| path.parent() == Some(folder));
        paths.extend(changed.filter(|(_, node)| !matches!(node, Node::Absent)).map(|(path, _)| path.clone()));
        paths
    }

    /// Returns `None` if nothing can be seen at `path`.
    pub fn fingerprint(&mut self, path: &Path, with_hash: bool) -> Option<Fingerprint> {
        let node = self.get(path);
        let Attributes { kind, size, mode, modified, .. } = node.attributes()?;
        Some(match (kind, node) {
            (FileKind::File, Node::File(file)) => {
                let file = file.borrow();
                let hashed = if with_hash { file.hash(self.mounts).ok() } else { None };
                let is_database = match &hashed {
                    Some((_, is_database)) => *is_database,
                    None => file.read(self.mounts, 0, sqlite::HEADER_BYTES).is_ok_and(|head| sqlite::is_header(&head)),
                };
                Fingerprint::File { size, mode, modified, hash: hashed.map(|(hash, _)| hash), is_database }
            }
            (FileKind::Folder, _) => Fingerprint::Folder { mode },
            (FileKind::Symlink, _) => Fingerprint::Symlink,
            _ => Fingerprint::Special,
        })
    }

    /// Whether `path` is as `expected`.
    pub fn matches(&mut self, path: &Path, expected: &Fingerprint) -> bool {
        let with_hash = matches!(expected, Fingerprint::File { hash: Some(_), .. });
        match (self.fingerprint(path, with_hash), expected) {
            (None | Some(Fingerprint::File { size: 0, .. }), Fingerprint::Empty) => true,
            // A file that was only touched, or saved again as it was, holds nobody's work.
            (
                Some(Fingerprint::File { size, mode, hash: Some(hash), .. }),
                Fingerprint::File {
                    size: old_size @ ..=MAX_HASHED_BYTES, mode: old_mode, hash: Some(old_hash), ..
                },
            ) => (size, mode, &hash) == (*old_size, *old_mode, old_hash),
            (found, _) => found.as_ref() == Some(expected),
        }
    }
}

impl FileView {
    /// Up to `len` bytes from `offset`.
    pub fn read(&self, mounts: &Mounts, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let end = self.attributes.size.min(offset.saturating_add(len)).max(offset);
        let len = (end - offset) as usize;
        let mut bytes = match &self.base {
            _ if self.attributes.kind != FileKind::File => return Err(io::Error::other("it was not a regular file")),
            Base::Mounted { path, .. } => {
                let (mount, inner) = mounts.locate_host_path(path).ok_or(io::Error::from(ErrorKind::NotFound))?;
                read_at(&mount.root(false)?.open_file(inner, OpenOptions::new().read(true))?, offset, len)?
            }
            Base::Kept(link) => read_at(&File::open(link)?, offset, len)?,
            Base::Empty => Vec::new(),
        };
        bytes.resize(len, 0);
        for (start, stored, entry) in &self.patches {
            let (from, to) = (offset.max(*start), end.min(start + stored.len));
            if from < to {
                stored.read_into(entry, from - start, &mut bytes[(from - offset) as usize..(to - offset) as usize])?;
            }
        }
        Ok(bytes)
    }

    /// The XXH3-128 of the content, or of its two ends if it is large, and whether the file is an SQLite database. A
    /// database's counters are left out, as an undo does not put those back.
    pub fn hash(&self, mounts: &Mounts) -> io::Result<(String, bool)> {
        let size = self.attributes.size;
        let mut bytes = match size <= MAX_HASHED_BYTES {
            true => self.read(mounts, 0, size)?,
            false => {
                [self.read(mounts, 0, HASHED_END_BYTES)?, self.read(mounts, size - HASHED_END_BYTES, size)?].concat()
            }
        };
        let is_database = sqlite::is_header(&bytes);
        if is_database {
            sqlite::clear_counters(&mut bytes);
        }
        Ok((format!("{:032x}", XxHash3_128::oneshot(&bytes)), is_database))
    }
}
