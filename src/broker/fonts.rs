//! Finds a font of the host's to lend, because one with Chinese, Japanese and Korean glyphs is too large to embed.

use std::path::{Path, PathBuf};

use crate::cli::variable;

/// The starts of file names, best first.
const NAMES: &[&str] =
    &["NotoSansCJK-Regular", "NotoSansCJK", "SourceHanSans", "wqy-", "DroidSansFallback", "Arial Unicode", "PingFang"];

pub fn find_font() -> Option<PathBuf> {
    let shared = variable("XDG_DATA_DIRS").unwrap_or("/usr/local/share:/usr/share".into());
    let mut folders: Vec<_> = std::env::split_paths(&shared).map(|folder| folder.join("fonts")).collect();
    folders.extend(dirs::font_dir().into_iter().chain(["/System/Library/Fonts".into()]));
    let mut fonts = Vec::new();
    folders.iter().for_each(|folder| collect(folder, 4, &mut fonts));
    fonts.into_iter().min().map(|(_, path)| path)
}

fn collect(folder: &Path, depth: u8, fonts: &mut Vec<(usize, PathBuf)>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let is_font = [".ttc", ".ttf", ".otf"].iter().any(|ending| name.ends_with(ending));
        match NAMES.iter().position(|start| name.starts_with(start)) {
            Some(rank) if is_font => fonts.push((rank, path)),
            _ if depth > 0 && path.is_dir() => collect(&path, depth - 1, fonts),
            _ => {}
        }
    }
}
