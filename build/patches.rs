//! The changes to Pyodide's runtime that images need.

use std::error::Error;

pub const GLUE_PATCHES: &str = "pyodide-packages/glue.toml";

const EXPORT_SECTION: u8 = 7;
const TABLE: u8 = 1;
/// The tables in which Pyodide keeps Python's references into JavaScript, by their index in the module.
const REFERENCE_TABLES: [(&str, u8); 2] = [("hiwire_immortal_table", 1), ("hiwire_table", 2)];

#[derive(serde::Deserialize)]
struct Patches {
    patch: Vec<Patch>,
}

#[derive(serde::Deserialize)]
struct Patch {
    why: String,
    find: String,
    replace: String,
}

pub fn patch_glue(mut glue: String) -> Result<String, Box<dyn Error>> {
    let patches: Patches = toml::from_str(&std::fs::read_to_string(GLUE_PATCHES)?)?;
    for Patch { why, find, replace } in patches.patch {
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
    let (header, mut rest) = module.split_at(8);
    let mut patched = header.to_vec();
    while let Some((&id, after_id)) = rest.split_first() {
        rest = after_id;
        let len = leb128::read::unsigned(&mut rest)? as usize;
        let mut content = rest.split_off(..len).ok_or("Pyodide's module is cut short")?.to_vec();
        if id == EXPORT_SECTION {
            content = with_table_exports(&content)?;
        }
        patched.push(id);
        leb128::write::unsigned(&mut patched, content.len() as u64)?;
        patched.extend(content);
    }
    Ok(patched)
}

fn with_table_exports(mut entries: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let count = leb128::read::unsigned(&mut entries)?;
    let mut section = Vec::new();
    leb128::write::unsigned(&mut section, count + REFERENCE_TABLES.len() as u64)?;
    section.extend(entries);
    for (name, index) in REFERENCE_TABLES {
        section.push(name.len() as u8);
        section.extend(name.bytes().chain([TABLE, index]));
    }
    Ok(section)
}
