// As much of WebAssembly's binary format as the patches to libraries and js/image/libraries.js need.

export const [TYPES, IMPORTS, FUNCTIONS, EXPORTS, ELEMENTS, CODE, DATA] = [1, 2, 3, 7, 9, 10, 11];
const HEADER_LENGTH = 8;

/** An unsigned number as the format writes it. @param {number} value @returns {number[]} */
export const leb = (value) => (value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...leb(value >>> 7)]);

/** The same for a number that is read as signed. @param {number} value is not negative @returns {number[]} */
export const signedLeb = (value) => (value < 0x40 ? [value] : [(value & 0x7f) | 0x80, ...signedLeb(value >>> 7)]);

/** @param {string} text in ASCII @returns {number[]} a name as the format writes it */
const nameOf = (text) => [text.length, ...Array.from(text, (character) => character.charCodeAt(0))];

/** Each place at which `bytes` has `wanted`. @param {Uint8Array} bytes @param {number[]} wanted */
export function occurrences(bytes, wanted) {
  // Large values are rare in code, and the built-in search for one byte is far faster than a loop.
  const rarest = wanted.indexOf(Math.max(...wanted));
  const places = [];
  for (let at = bytes.indexOf(wanted[rarest]); at >= 0; at = bytes.indexOf(wanted[rarest], at + 1)) {
    let matched = 0;
    while (matched < wanted.length && bytes[at - rarest + matched] === wanted[matched]) matched++;
    if (matched === wanted.length) places.push(at - rarest);
  }
  return places;
}

class Reader {
  /** @param {Uint8Array} bytes */
  constructor(bytes, at = 0) {
    this.bytes = bytes;
    this.at = at;
  }

  number() {
    let value = 0;
    for (let scale = 1; ; scale *= 0x80) {
      const byte = this.bytes[this.at++];
      value += (byte & 0x7f) * scale;
      if (!(byte & 0x80)) return value;
    }
  }

  /** A length, and then that many bytes. */
  run() {
    const length = this.number();
    return this.bytes.subarray(this.at, (this.at += length));
  }
}

export class WasmFile {
  /** @param {Uint8Array} bytes which its sections are views of */
  constructor(bytes) {
    this.header = bytes.subarray(0, HEADER_LENGTH);
    /** @type {{ id: number, content: Uint8Array }[]} */
    this.sections = [];
    for (const reader = new Reader(bytes, HEADER_LENGTH); reader.at < bytes.length; ) {
      this.sections.push({ id: reader.number(), content: reader.run() });
    }
    /** The names of the imported functions, by index, once they are needed. @type {string[] | undefined} */
    this.imported = undefined;
  }

  /** @param {number} id */
  section(id) {
    return this.sections.find((section) => section.id === id)?.content ?? Uint8Array.of(0);
  }

  /** @param {string} name */
  exports(name) {
    return occurrences(this.section(EXPORTS), nameOf(name)).length > 0;
  }

  /** The index of each, by its name. */
  exportedFunctions() {
    const [reader, found] = [new Reader(this.section(EXPORTS)), /** @type {Map<string, number>} */ (new Map())];
    for (let left = reader.number(); left > 0; left--) {
      const [name, kind, index] = [reader.run(), reader.number(), reader.number()];
      if (kind === 0) found.set(String.fromCharCode(...name), index);
    }
    return found;
  }

  /** The data that it puts in memory. The linker writes it as one segment. */
  firstSegment() {
    const reader = new Reader(this.section(DATA));
    // These are the count, the segment's kind, and where it begins: an instruction, its operand and `end`.
    for (let skipped = 0; skipped < 5; skipped++) reader.number();
    return reader.run();
  }

  /** The indices of the functions that it puts in the table, in order. The linker writes them as one segment. */
  elements() {
    const reader = new Reader(this.section(ELEMENTS));
    if (reader.number() === 0) return new Uint32Array(0);
    // These are the segment's kind, and where it begins: an instruction, its operand and `end`.
    for (let skipped = 0; skipped < 4; skipped++) reader.number();
    return new Uint32Array(Math.min(reader.number(), reader.bytes.length)).map(() => reader.number());
  }

  importedFunctions() {
    if (this.imported) return this.imported;
    const [FUNCTION, TABLE, MEMORY] = [0, 1, 2];
    const reader = new Reader(this.section(IMPORTS));
    const names = [];
    for (let left = reader.number(); left > 0; left--) {
      const [, name, kind] = [reader.run(), reader.run(), reader.number()];
      if (kind === FUNCTION) names.push(String.fromCharCode(...name));
      // A function has one number. A global and a tag have two, and the others have limits.
      if (kind !== MEMORY && kind !== FUNCTION) reader.number();
      const hasLimits = kind === TABLE || kind === MEMORY;
      if (hasLimits && reader.number() & 1) reader.number();
      reader.number();
    }
    return (this.imported = names);
  }

  /** @param {string} name */
  importedFunction(name) {
    const index = this.importedFunctions().indexOf(name);
    if (index < 0) throw new Error(`it does not import ${name}`);
    return index;
  }

  /** Does nothing unless it imports that function. @param {string} name @param {string} newName */
  renameImport(name, newName) {
    const [imports, entry] = [this.section(IMPORTS), [...nameOf("env"), ...nameOf(name)]];
    const [place] = occurrences(imports, entry);
    if (place === undefined) return;
    this.replace(IMPORTS, [imports.subarray(0, place), nameOf("env"), nameOf(newName), imports.subarray(place + entry.length)]);
    this.imported = undefined;
  }

  functionCount() {
    return this.importedFunctions().length + new Reader(this.section(FUNCTIONS)).number();
  }

  /** @param {number} index of a function that is not imported */
  typeOf(index) {
    const reader = new Reader(this.section(FUNCTIONS));
    for (let skipped = this.importedFunctions().length; skipped <= index; skipped++) reader.number();
    return reader.number();
  }

  /** How many parameters and results a function has. @param {number} index */
  signatureOf(index) {
    const reader = new Reader(this.section(TYPES));
    reader.number();
    for (let left = this.typeOf(index); ; left--) {
      const [, parameters, results] = [reader.number(), reader.run().length, reader.run().length];
      if (left === 0) return { parameters, results };
    }
  }

  /** The function around a place in the code, and the place of its first instruction. @param {number} place */
  functionAt(place) {
    const reader = new Reader(this.section(CODE));
    reader.number();
    for (let index = this.importedFunctions().length; ; index++) {
      const size = reader.number();
      if (place < reader.at + size) {
        for (let locals = 2 * reader.number(); locals > 0; locals--) reader.number();
        return { index, start: reader.at };
      }
      reader.at += size;
    }
  }

  /** Adds entries to a section that is a list. @param {number} id @param {number[][]} entries @returns {number} the place of the first */
  append(id, entries) {
    const reader = new Reader(this.section(id));
    const before = reader.number();
    this.replace(id, [leb(before + entries.length), reader.bytes.subarray(reader.at), ...entries]);
    return before;
  }

  /** Puts instructions before a function's own. @param {Map<number, number[]>} openings by its index */
  prepend(openings) {
    const reader = new Reader(this.section(CODE));
    const count = reader.number();
    /** @type {ArrayLike<number>[]} */
    const parts = [leb(count)];
    for (let place = 0; place < count; place++) {
      const [body, opening] = [new Reader(reader.run()), openings.get(this.importedFunctions().length + place) ?? []];
      for (let locals = opening.length && 2 * body.number(); locals > 0; locals--) body.number();
      parts.push(leb(body.bytes.length + opening.length), body.bytes.subarray(0, body.at), opening, body.bytes.subarray(body.at));
    }
    this.replace(CODE, parts);
  }

  /** @param {number} id @param {ArrayLike<number>[]} parts */
  replace(id, parts) {
    this.sections = this.sections.map((section) => (section.id === id ? { id, content: join(parts) } : section));
  }

  toBytes() {
    return join([this.header, ...this.sections.flatMap(({ id, content }) => [[id, ...leb(content.length)], content])]);
  }
}

/** @param {ArrayLike<number>[]} parts */
function join(parts) {
  const whole = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
