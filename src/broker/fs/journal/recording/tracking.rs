//! Follows the files that an open entry has changed, to know what the entry has kept of each, and to notice another
//! writer. Every method blocks.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use cap_std::fs::{Metadata, MetadataExt};

use super::tracked_file::{Coverage, TrackedFile};
use super::{Intent, Recording, id_in, look_at};
use crate::broker::fs::journal::format::{Attributes, Record};
use crate::broker::fs::journal::log::{Line, Status};
use crate::broker::fs::root::Target;
use crate::broker::fs::sqlite;

impl Recording {
    /// If something else has changed the file since the entry did, logs that, and forgets what was kept of it.
    pub(super) fn check_for_other_writer(&mut self, path: &Path, meta: &Metadata) -> io::Result<()> {
        let has_other_writer = match self.tracked.get(&id_in(meta)) {
            Some(file) => !file.left_as.looks_like(&Attributes::of(meta)),
            None => !meta.is_dir() && self.net.present.contains_key(path),
        };
        if has_other_writer {
            self.log_harmless(path, Record::OtherWriter { path: path.into() })?;
            self.tracked.remove(&id_in(meta));
        }
        Ok(())
    }

    /// Writes down a file's present state as the entry's own doing, in case the server dies.
    pub(super) fn note_state(&mut self, meta: &Metadata) {
        self.files.iter_mut().for_each(|files| files.last_states.set(id_in(meta), &Attributes::of(meta)));
    }

    /// Notes how the change has left its file. `lines` are those that [`Self::prepare`] gave.
    pub(super) fn track_result(&mut self, intent: Intent, lines: &[Line], has_succeeded: bool) {
        match intent {
            // A write that failed may still have changed the file.
            Intent::Modify { file, start, end } => self.track_write(file, start < end),
            _ if !has_succeeded => {}
            Intent::SetMode(target) | Intent::Link(target) => drop(self.track(target, Coverage::Untouched)),
            Intent::Create { target, .. } | Intent::Replace(target) => {
                self.forget_removed(target, lines);
                let offset = lines.last().and_then(|line| line.offset);
                let create = offset.map(|offset| (offset, target.host_path.clone(), self.folder_renames));
                if let Some(file) = self.track(target, Coverage::Untouched) {
                    (file.coverage, file.is_unfinished) = (Coverage::New { create }, false);
                }
            }
            Intent::Remove(target) => self.forget_removed(target, lines),
            Intent::Rename { to, .. } => {
                self.forget_removed(to, lines);
                match self.track(to, Coverage::Untouched) {
                    Some(TrackedFile { coverage: Coverage::New { create }, .. }) => *create = None,
                    Some(_) => {}
                    None => self.folder_renames += 1,
                }
            }
        }
    }

    /// Notes the attributes of the file at `target`. Returns `None` for a folder.
    fn track(&mut self, target: &Target, coverage: Coverage) -> Option<&mut TrackedFile> {
        let meta = look_at(target).ok()?.filter(|meta| !meta.is_dir())?;
        let left_as = Attributes::of(&meta);
        self.note_state(&meta);
        let new = TrackedFile { left_as, coverage, is_unfinished: false, is_database: false };
        Some(self.tracked.entry(id_in(&meta)).and_modify(|file| file.left_as = left_as).or_insert(new))
    }

    fn track_write(&mut self, file: &File, is_write: bool) {
        let Ok(meta) = Metadata::from_file(file) else { return };
        let Some(tracked) = self.tracked.get_mut(&id_in(&meta)) else { return };
        if is_write && !tracked.is_unfinished {
            tracked.is_database = sqlite::is_database(file);
        }
        tracked.is_unfinished |= is_write;
        // The kernel's file times are coarse, so another program's commit just after this write could get the same time
        // and go unseen. An undo over that commit would corrupt the database. A time from the fine clock rules that
        // out.
        let has_new_time = is_write && tracked.is_database && file.set_modified(SystemTime::now()).is_ok();
        let meta = if has_new_time { Metadata::from_file(file).unwrap_or(meta) } else { meta };
        tracked.left_as = Attributes::of(&meta);
        self.note_state(&meta);
    }

    /// Stops tracking a new file that `lines` have removed, and voids its creation if the removal was not logged.
    fn forget_removed(&mut self, target: &Target, lines: &[Line]) {
        let Some(Line { offset, record: Record::Remove { old, kept, .. }, .. }) = lines.first() else { return };
        let Ok(device) = target.checked.dir.dir_metadata().map(|meta| meta.dev()) else { return };
        // A file with a link in the journal may have other names, and keeps its inode.
        let removed = kept.link.is_none().then(|| self.tracked.remove(&(device, old.inode))).flatten();
        if let (None, Ok(files), Some(TrackedFile { coverage: Coverage::New { create: Some((create, ..)) }, .. })) =
            (offset, &self.files, removed)
        {
            let _ = files.log.set_status(create, Status::Void);
            self.record_count -= 1;
        }
    }
}
