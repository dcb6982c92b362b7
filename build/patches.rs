//! The changes to Pyodide's runtime that images (saved interpreters) and a quick start need. main.rs applies them to
//! Pyodide's JavaScript, its "glue", and to its main WebAssembly module.

use std::collections::HashMap;
use std::error::Error;

pub const GLUE_PATCHES: &str = "pyodide-packages/glue.toml";

const EXPORT_SECTION: u8 = 7;
const ELEMENT_SECTION: u8 = 9;
const HEADER_LEN: usize = 8;
const TABLE_EXPORT_KIND: u8 = 1;
/// The tables in which Pyodide keeps Python's references into JavaScript, by their index in the module.
const REFERENCE_TABLES: [(&str, u8); 2] = [("hiwire_immortal_table", 1), ("hiwire_table", 2)];

/// One replacement of text, from [`GLUE_PATCHES`].
#[derive(serde::Deserialize)]
struct Patch {
    why: String,
    find: String,
    replace: String,
}

/// Returns `glue` with the patches that [`GLUE_PATCHES`] lists for `file`. Fails unless each matches exactly once.
pub fn patch_glue(file: &str, mut glue: String) -> Result<String, Box<dyn Error>> {
    let mut patches: HashMap<String, Vec<Patch>> = toml::from_str(&std::fs::read_to_string(GLUE_PATCHES)?)?;
    for Patch { why, find, replace } in patches.remove(file).unwrap_or_default() {
        let count = glue.matches(&find).count();
        if count != 1 {
            return Err(format!("{GLUE_PATCHES}: `{find}` occurs {count} times, and must occur once ({why})").into());
        }
        glue = glue.replace(&find, &replace);
    }
    Ok(glue)
}

/// Exports [`REFERENCE_TABLES`], so that js/image/references.js can read and replace their entries.
pub fn export_tables(module: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    rewrite(module, |id, content| {
        Ok(Some(if id == EXPORT_SECTION { with_table_exports(content)? } else { content.into() }))
    })
}

/// Returns the module with only the section that lists its table's functions, which is all that js/boot.js reads of it.
pub fn only_elements(module: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    rewrite(module, |id, content| Ok((id == ELEMENT_SECTION).then(|| content.into())))
}

/// Returns `module` with its sections rewritten. `change` is given each section's id and content, and returns the new
/// content, or `None` to leave the section out.
pub fn rewrite(
    module: &[u8],
    change: impl Fn(u8, &[u8]) -> Result<Option<Vec<u8>>, Box<dyn Error>>,
) -> Result<Vec<u8>, Box<dyn Error>> {
    let (header, mut rest) = module.split_at(HEADER_LEN);
    let mut rewritten = header.to_vec();
    while let Some(&id) = rest.split_off_first() {
        let len = leb128::read::unsigned(&mut rest)? as usize;
        if let Some(content) = change(id, rest.split_off(..len).ok_or("Pyodide's module is cut short")?)? {
            rewritten.push(id);
            leb128::write::unsigned(&mut rewritten, content.len() as u64)?;
            rewritten.extend(content);
        }
    }
    Ok(rewritten)
}

/// Returns the content of the export section, with [`REFERENCE_TABLES`] added.
fn with_table_exports(mut entries: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let count = leb128::read::unsigned(&mut entries)?;
    let mut section = Vec::new();
    leb128::write::unsigned(&mut section, count + REFERENCE_TABLES.len() as u64)?;
    section.extend(entries);
    for (name, index) in REFERENCE_TABLES {
        section.push(name.len() as u8);
        section.extend(name.bytes().chain([TABLE_EXPORT_KIND, index]));
    }
    Ok(section)
}
