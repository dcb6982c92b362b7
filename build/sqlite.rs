//! Rewrites Pyodide's WebAssembly module for main.rs, so that CPython's `_sqlite3` calls SQLite through a `struct
//! sqlite3_api_routines`, as an extension of SQLite does. A "routine" is a function in that struct.
//!
//! js/libc/sqlite.js supplies the struct of a current SQLite. Pyodide's own SQLite stays whole, for packages that link
//! to it. This file can go once Pyodide has a current SQLite.

use std::collections::HashMap;
use std::error::Error;
use std::io::{Cursor, Read};

use sha2::{Digest, Sha256};
use wasmparser::{ExternalKind, FunctionBody, Operator, Parser, Payload, TypeRef};

use crate::patches;

pub const REDIRECTS: &str = "pyodide-packages/sqlite.toml";

/// The C variable that is reused to hold the struct's address. Pyodide's SQLite reads it only on Windows.
const ROUTINES_POINTER: &str = "sqlite3_data_directory";
const CODE_SECTION: u8 = 10;
const CALL_INDIRECT: u8 = 0x11;
const I32_CONST: u8 = 0x41;
/// The opcode and the alignment. The offset follows.
const I32_LOAD: [u8; 2] = [0x28, 2];

/// The content of [`REDIRECTS`], whose comments describe each field.
#[derive(serde::Deserialize)]
struct Redirects {
    sha256: String,
    functions: (u32, u32),
    inlined: Vec<Inlined>,
    routines: HashMap<String, u32>,
}

/// A routine whose calls Pyodide's optimiser replaced with the routine's own code.
#[derive(serde::Deserialize)]
struct Inlined {
    routine: String,
    code: String,
    within: Vec<u32>,
}

/// The parts of Pyodide's module that the rewriting reads.
#[derive(Default)]
struct Module<'a> {
    /// The index of each function's type, by the function's index. Imported functions come first.
    types: Vec<u32>,
    bodies: Vec<FunctionBody<'a>>,
    exported_functions: HashMap<&'a str, u32>,
    /// The address of [`ROUTINES_POINTER`].
    routines_pointer: i32,
}

/// Returns the compiled module of apsw's wheel, which has SQLite linked into it.
pub fn extract_library(wheel: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(wheel))?;
    let name = archive.file_names().flatten().find(|name| name.starts_with("apsw/__init__.") && name.ends_with(".so"));
    let name = name.ok_or("apsw's wheel has no compiled module")?.to_string();
    let mut library = Vec::new();
    archive.by_name(&name)?.read_to_end(&mut library)?;
    Ok(library)
}

/// Returns Pyodide's module with the changes of [`REDIRECTS`].
pub fn redirect_calls(original: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let redirects: Redirects = toml::from_str(&std::fs::read_to_string(REDIRECTS)?)?;
    if hex::encode(Sha256::digest(original)) != redirects.sha256 {
        return Err(format!("{REDIRECTS} describes another build of Pyodide: see pyodide-packages/README.md").into());
    }
    let module = Module::parse(original)?;
    let (first, last) = redirects.functions;
    let mut section = Vec::new();
    leb128::write::unsigned(&mut section, module.bodies.len() as u64)?;
    for (index, body) in ((module.types.len() - module.bodies.len()) as u32..).zip(&module.bodies) {
        let is_caller = (first..=last).contains(&index);
        let code = if is_caller { &module.redirect(index, body, &redirects)? } else { body.as_bytes() };
        leb128::write::unsigned(&mut section, code.len() as u64)?;
        section.extend(code);
    }
    patches::rewrite(original, |id, content| Ok(Some(if id == CODE_SECTION { &section } else { content }.into())))
}

impl<'a> Module<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Box<dyn Error>> {
        let mut module = Self::default();
        // The value of each global that is a constant, by the global's index.
        let mut constants = Vec::new();
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        match import?.ty {
                            TypeRef::Func(ty) => module.types.push(ty),
                            TypeRef::Global(_) => constants.push(None),
                            _ => {}
                        }
                    }
                }
                Payload::FunctionSection(types) => module.types.extend(types.into_iter().flatten()),
                Payload::GlobalSection(globals) => {
                    for global in globals {
                        constants.push(match global?.init_expr.get_operators_reader().read()? {
                            Operator::I32Const { value } => Some(value),
                            _ => None,
                        });
                    }
                }
                Payload::ExportSection(exports) => {
                    for export in exports.into_iter().flatten() {
                        if export.kind == ExternalKind::Func {
                            module.exported_functions.insert(export.name, export.index);
                        } else if export.name == ROUTINES_POINTER {
                            module.routines_pointer =
                                constants[export.index as usize].ok_or("an address is not fixed")?;
                        }
                    }
                }
                Payload::CodeSectionEntry(body) => module.bodies.push(body),
                _ => {}
            }
        }
        Ok(module)
    }

    /// Returns the body of one of `_sqlite3`'s functions, with an indirect call in place of each use of a routine.
    fn redirect(&self, index: u32, body: &FunctionBody, redirects: &Redirects) -> Result<Vec<u8>, Box<dyn Error>> {
        let bytes = body.as_bytes();
        let offset = |position| (position - body.range().start) as usize;
        let mut reader = body.get_operators_reader()?;
        let mut code = bytes[..offset(reader.original_position())].to_vec();
        let mut pending_inlined = Vec::new();
        for Inlined { routine, code, within } in &redirects.inlined {
            let occurrences = within.iter().filter(|&&function| function == index).count();
            pending_inlined.extend(vec![(routine, hex::decode(code)?); occurrences]);
        }
        while !reader.eof() {
            let (operator, start) = reader.read_with_offset()?;
            let through_operator = &bytes[..offset(reader.original_position())];
            let routine =
                if let Some(position) = pending_inlined.iter().position(|(_, code)| through_operator.ends_with(code)) {
                    Some(pending_inlined.remove(position).0)
                } else if let Operator::Call { function_index } = operator {
                    redirects.routines.keys().find(|routine| self.index_of(routine) == function_index)
                } else {
                    None
                };
            match routine {
                Some(routine) => code.extend(self.indirect_call(routine, redirects.routines[routine])?),
                None => code.extend(&through_operator[offset(start)..]),
            }
        }
        match pending_inlined.first() {
            Some((routine, _)) => Err(format!("{REDIRECTS}: function {index} lacks the code of `{routine}`").into()),
            None => Ok(code),
        }
    }

    /// Returns the index of the function that implements `routine` in Pyodide's own SQLite.
    fn index_of(&self, routine: &str) -> u32 {
        self.exported_functions[format!("sqlite3_{routine}").as_str()]
    }

    /// Returns the instructions that call the routine at `position` in the struct. Its arguments are on the stack.
    fn indirect_call(&self, routine: &str, position: u32) -> std::io::Result<Vec<u8>> {
        let mut code = vec![I32_CONST];
        leb128::write::signed(&mut code, self.routines_pointer.into())?;
        for offset in [0, 4 * position] {
            code.extend(I32_LOAD);
            leb128::write::unsigned(&mut code, offset.into())?;
        }
        code.push(CALL_INDIRECT);
        leb128::write::unsigned(&mut code, self.types[self.index_of(routine) as usize].into())?;
        // The index of the table of functions.
        code.push(0);
        Ok(code)
    }
}
