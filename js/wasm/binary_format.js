// Reads and edits as much of WebAssembly's binary format as the patches to libraries (js/image/library_patches.js) and
// js/image/libraries.js need.

/** The ids of sections. */
export const [TYPES, IMPORTS, FUNCTIONS, EXPORTS, ELEMENTS, CODE, DATA] = [1, 2, 3, 7, 9, 10, 11];
const HEADER_LENGTH = 8;

/**
 * Encodes an unsigned number as LEB128.
 * @param {number} value
 * @returns {number[]}
 */
export const leb = (value) => (value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...leb(value >>> 7)]);

/**
 * Encodes a number as signed LEB128.
 * @param {number} value is not negative
 * @returns {number[]}
 */
export const signedLeb = (value) => (value < 0x40 ? [value] : [(value & 0x7f) | 0x80, ...signedLeb(value >>> 7)]);

/** @param {string} text in ASCII @returns {number[]} a name as the format writes it */
const encodeName = (text) => [text.length, ...Array.from(text, (character) => character.charCodeAt(0))];

/**
 * Returns each offset at which `bytes` contains `pattern`.
 * @param {Uint8Array} bytes
 * @param {number[]} pattern
 */
export function occurrences(bytes, pattern) {
  // Large values are rare in code, and the built-in search for one byte is far faster than a loop.
  const rarest = pattern.indexOf(Math.max(...pattern));
  const offsets = [];
  for (let offset = bytes.indexOf(pattern[rarest]); offset >= 0; offset = bytes.indexOf(pattern[rarest], offset + 1)) {
    let matched = 0;
    while (matched < pattern.length && bytes[offset - rarest + matched] === pattern[matched]) matched++;
    if (matched === pattern.length) offsets.push(offset - rarest);
  }
  return offsets;
}

class Reader {
  /** @param {Uint8Array} bytes */
  constructor(bytes, offset = 0) {
    this.bytes = bytes;
    this.offset = offset;
  }

  /** Reads an unsigned LEB128 number. */
  readNumber() {
    let value = 0;
    for (let scale = 1; ; scale *= 0x80) {
      const byte = this.bytes[this.offset++];
      value += (byte & 0x7f) * scale;
      if (!(byte & 0x80)) return value;
    }
  }

  /** Reads a length, and then that many bytes. */
  readBytes() {
    const length = this.readNumber();
    return this.bytes.subarray(this.offset, (this.offset += length));
  }
}

/** A WebAssembly module as a list of sections, which can be edited in place or replaced. */
export class WasmFile {
  /** @param {Uint8Array} bytes are not copied: the sections are views of them */
  constructor(bytes) {
    this.header = bytes.subarray(0, HEADER_LENGTH);
    /** @type {{ id: number, content: Uint8Array }[]} */
    this.sections = [];
    for (const reader = new Reader(bytes, HEADER_LENGTH); reader.offset < bytes.length;) {
      this.sections.push({ id: reader.readNumber(), content: reader.readBytes() });
    }
    /** The names of the imported functions, by index, once they are needed. @type {string[] | undefined} */
    this.imported = undefined;
  }

  /** Returns a section's content, or an empty list if the module lacks that section. @param {number} id */
  section(id) {
    return this.sections.find((section) => section.id === id)?.content ?? Uint8Array.of(0);
  }

  /** Returns whether the export section contains `name`. @param {string} name */
  exports(name) {
    return occurrences(this.section(EXPORTS), encodeName(name)).length > 0;
  }

  /** Returns the index of each exported function, by its name. */
  exportedFunctions() {
    const [reader, found] = [new Reader(this.section(EXPORTS)), /** @type {Map<string, number>} */ (new Map())];
    for (let remaining = reader.readNumber(); remaining > 0; remaining--) {
      const [name, kind, index] = [reader.readBytes(), reader.readNumber(), reader.readNumber()];
      if (kind === 0) found.set(String.fromCharCode(...name), index);
    }
    return found;
  }

  /** Returns the data that the module puts in memory. The linker writes it as one segment. */
  firstSegment() {
    const reader = new Reader(this.section(DATA));
    // Skips the count, the segment's kind, and where it begins: an instruction, its operand and `end`.
    for (let skipped = 0; skipped < 5; skipped++) reader.readNumber();
    return reader.readBytes();
  }

  /**
   * The indices of the functions that the module puts in the table, in order. The linker writes them as one segment.
   */
  elements() {
    const reader = new Reader(this.section(ELEMENTS));
    if (reader.readNumber() === 0) return new Uint32Array(0);
    // Skips the segment's kind, and where it begins: an instruction, its operand and `end`.
    for (let skipped = 0; skipped < 4; skipped++) reader.readNumber();
    return new Uint32Array(Math.min(reader.readNumber(), reader.bytes.length)).map(() => reader.readNumber());
  }

  importedFunctions() {
    if (this.imported) return this.imported;
    const [FUNCTION, TABLE, MEMORY] = [0, 1, 2];
    const reader = new Reader(this.section(IMPORTS));
    const names = [];
    for (let remaining = reader.readNumber(); remaining > 0; remaining--) {
      const [, name, kind] = [reader.readBytes(), reader.readBytes(), reader.readNumber()];
      if (kind === FUNCTION) names.push(String.fromCharCode(...name));
      // A function has one number. A global and a tag have two, and the others have limits.
      if (kind !== MEMORY && kind !== FUNCTION) reader.readNumber();
      const hasLimits = kind === TABLE || kind === MEMORY;
      if (hasLimits && reader.readNumber() & 1) reader.readNumber();
      reader.readNumber();
    }
    return (this.imported = names);
  }

  /** Returns the index of an imported function. Throws if the module does not import it. @param {string} name */
  importedFunction(name) {
    const index = this.importedFunctions().indexOf(name);
    if (index < 0) throw new Error(`it does not import ${name}`);
    return index;
  }

  /**
   * Renames an import from "env". Does nothing if the module has no such import.
   * @param {string} name
   * @param {string} newName
   */
  renameImport(name, newName) {
    const [imports, entry] = [this.section(IMPORTS), [...encodeName("env"), ...encodeName(name)]];
    const [offset] = occurrences(imports, entry);
    if (offset === undefined) return;
    this.replace(IMPORTS, [
      imports.subarray(0, offset),
      encodeName("env"),
      encodeName(newName),
      imports.subarray(offset + entry.length),
    ]);
    this.imported = undefined;
  }

  functionCount() {
    return this.importedFunctions().length + new Reader(this.section(FUNCTIONS)).readNumber();
  }

  /** Returns the index of a function's type. @param {number} index of a function that is not imported */
  typeOf(index) {
    const reader = new Reader(this.section(FUNCTIONS));
    for (let skipped = this.importedFunctions().length; skipped <= index; skipped++) reader.readNumber();
    return reader.readNumber();
  }

  /** Returns how many parameters and results a function has. @param {number} index */
  signatureOf(index) {
    const reader = new Reader(this.section(TYPES));
    reader.readNumber();
    for (let remaining = this.typeOf(index); ; remaining--) {
      const [, parameters, results] = [reader.readNumber(), reader.readBytes().length, reader.readBytes().length];
      if (remaining === 0) return { parameters, results };
    }
  }

  /**
   * Returns the index of the function that contains an offset in the code section, and the offset of its first
   * instruction.
   * @param {number} offset
   */
  functionAt(offset) {
    const reader = new Reader(this.section(CODE));
    reader.readNumber();
    for (let index = this.importedFunctions().length; ; index++) {
      const size = reader.readNumber();
      if (offset < reader.offset + size) {
        for (let locals = 2 * reader.readNumber(); locals > 0; locals--) reader.readNumber();
        return { index, start: reader.offset };
      }
      reader.offset += size;
    }
  }

  /**
   * Adds entries to a section that is a list.
   * @param {number} id
   * @param {number[][]} entries
   * @returns {number} the index of the first new entry
   */
  append(id, entries) {
    const reader = new Reader(this.section(id));
    const before = reader.readNumber();
    this.replace(id, [leb(before + entries.length), reader.bytes.subarray(reader.offset), ...entries]);
    return before;
  }

  /** Puts instructions before a function's own. @param {Map<number, number[]>} prologues by the function's index */
  prepend(prologues) {
    const reader = new Reader(this.section(CODE));
    const count = reader.readNumber();
    /** @type {ArrayLike<number>[]} */
    const parts = [leb(count)];
    for (let position = 0; position < count; position++) {
      const [body, prologue] = [
        new Reader(reader.readBytes()),
        prologues.get(this.importedFunctions().length + position) ?? [],
      ];
      for (let locals = prologue.length && 2 * body.readNumber(); locals > 0; locals--) body.readNumber();
      parts.push(
        leb(body.bytes.length + prologue.length),
        body.bytes.subarray(0, body.offset),
        prologue,
        body.bytes.subarray(body.offset),
      );
    }
    this.replace(CODE, parts);
  }

  /** @param {number} id @param {ArrayLike<number>[]} parts */
  replace(id, parts) {
    this.sections = this.sections.map((section) => (section.id === id ? { id, content: concatenate(parts) } : section));
  }

  toBytes() {
    return concatenate([
      this.header,
      ...this.sections.flatMap(({ id, content }) => [[id, ...leb(content.length)], content]),
    ]);
  }
}

/** @param {ArrayLike<number>[]} parts */
function concatenate(parts) {
  const whole = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}
