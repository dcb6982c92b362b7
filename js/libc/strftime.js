// `strftime` with glibc's codes and flags, in the C locale, for Python (python/_sandbox/repairs/clocks.py) and for
// compiled packages. musl's `strftime` gives an empty string if it meets a code that it lacks.

import { localToUnixTime, TM } from "./time_zone.js";

const DAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
const MONTHS = "January February March April May June July August September October November December".split(" ");
/** Codes that stand for a format. @type {Record<string, string>} */
const SHORTHANDS = {
  ...{ c: "%a %b %e %H:%M:%S %-Y", D: "%m/%d/%y", F: "%Y-%m-%d", r: "%I:%M:%S %p" },
  ...{ R: "%H:%M", T: "%H:%M:%S", x: "%m/%d/%y", X: "%H:%M:%S" },
};
/**
 * The codes that glibc refuses after each modifier. The modifiers change nothing else in this locale.
 * @type {Record<string, string>}
 */
const UNMODIFIABLE = { E: "aAbBdDeFgGhHIjklmMSUVwW", O: "aAcDFxXY" };
/** No useful width is larger, and a huge one must not exhaust the memory in the middle of a call from C. */
const MAX_FIELD_WIDTH = 1024;

/** Returns the ISO 8601 year and week. @param {ArrayLike<number>} tm */
function isoWeek(tm) {
  /** @param {number} year */
  const daysIn = (year) => (year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0) ? 366 : 365);
  // A week belongs to the year in which its Thursday falls.
  let [year, thursday] = [tm[TM.year] + 1900, tm[TM.yearDay] - ((tm[TM.weekday] + 6) % 7) + 3];
  if (thursday < 0) thursday += daysIn(--year);
  else if (thursday >= daysIn(year)) thursday -= daysIn(year++);
  return { year, week: Math.floor(thursday / 7) + 1 };
}

/**
 * Returns the value of a numeric code, or undefined for any other code. Years have four digits, unlike glibc's:
 * `datetime` pads them on a desktop, and here it leaves the padding to this function.
 * @param {string} code
 * @param {ArrayLike<number>} tm
 * @returns {[value: number, digits: number, padding: string] | undefined}
 */
function numberFor(code, tm) {
  const [hour, year, weekday, yearDay] = [tm[TM.hour], tm[TM.year] + 1900, tm[TM.weekday], tm[TM.yearDay]];
  /** @param {number} value */
  const lastTwo = (value) => ((value % 100) + 100) % 100;
  switch (code) {
    case "C": return [Math.floor(year / 100), 2, "0"];
    case "d": return [tm[TM.day], 2, "0"];
    case "e": return [tm[TM.day], 2, " "];
    case "g": return [lastTwo(isoWeek(tm).year), 2, "0"];
    case "G": return [isoWeek(tm).year, 4, "0"];
    case "H": return [hour, 2, "0"];
    case "I": return [hour % 12 || 12, 2, "0"];
    case "j": return [yearDay + 1, 3, "0"];
    case "k": return [hour, 2, " "];
    case "l": return [hour % 12 || 12, 2, " "];
    case "m": return [tm[TM.month] + 1, 2, "0"];
    case "M": return [tm[TM.minute], 2, "0"];
    case "s": return [localToUnixTime(tm), 1, " "];
    case "S": return [tm[TM.second], 2, "0"];
    case "u": return [weekday || 7, 1, "0"];
    case "U": return [Math.floor((yearDay - weekday + 7) / 7), 2, "0"];
    case "V": return [isoWeek(tm).week, 2, "0"];
    case "w": return [weekday, 1, "0"];
    case "W": return [Math.floor((yearDay - ((weekday + 6) % 7) + 7) / 7), 2, "0"];
    case "y": return [lastTwo(year), 2, "0"];
    case "Y": return [year, 4, "0"];
  }
}

/**
 * Returns the text of a code that is not numeric, or undefined for an unknown code.
 * @param {string} code
 * @param {ArrayLike<number>} tm
 * @param {string} zone
 * @returns {string | undefined}
 */
function textFor(code, tm, zone) {
  const [day, month] = [DAYS[tm[TM.weekday]] ?? "?", MONTHS[tm[TM.month]] ?? "?"];
  switch (code) {
    case "a": return day.slice(0, 3);
    case "A": return day;
    case "b": case "h": return month.slice(0, 3);
    case "B": return month;
    case "n": return "\n";
    case "p": case "P": return tm[TM.hour] < 12 ? "AM" : "PM";
    case "t": return "\t";
    case "Z": return zone;
    case "%": return "%";
    default: return SHORTHANDS[code] && strftime(SHORTHANDS[code], tm, zone);
  }
}

/**
 * @param {number} value
 * @param {number} digits
 * @param {string} padding
 * @param {string | undefined} flag
 * @param {number} width
 */
function padNumber(value, digits, padding, flag, width) {
  if (flag === "-") return String(value).padStart(width);
  const length = Math.max(digits, width);
  if (flag === "_" || (flag !== "0" && padding === " ")) return String(value).padStart(length);
  return value < 0 ? `-${String(-value).padStart(length - 1, "0")}` : String(value).padStart(length, "0");
}

/** @param {string} format @param {ArrayLike<number>} tm a `struct tm` @param {string} zone @returns {string} */
export function strftime(format, tm, zone) {
  return format.replace(/%([-_0^#]*)(\d*)([EO]?)(.?)/gs, (whole, flags, digits, modifier, code) => {
    const [flag, width] = [flags.match(/[-_0]/g)?.at(-1), Math.min(Number(digits), MAX_FIELD_WIDTH)];
    const isKnown = code !== "" && !UNMODIFIABLE[modifier]?.includes(code);
    const number = isKnown && numberFor(code, tm);
    if (number) return padNumber(...number, flag, width);
    if (code === "z") {
      const minutes = Math.floor(Math.abs(tm[TM.offset]) / 60);
      const amount = padNumber(Math.floor(minutes / 60) * 100 + (minutes % 60), 4, "0", flag, width);
      return tm[TM.isSummer] < 0 ? "" : (tm[TM.offset] < 0 ? "-" : "+") + amount;
    }
    // An unknown code stays as it was written.
    let text = (isKnown ? textFor(code, tm, zone) : undefined) ?? whole;
    const swapsCase = isKnown && flags.includes("#");
    if (code === "P" || (swapsCase && "pZ".includes(code))) text = text.toLowerCase();
    else if (flags.includes("^") || (swapsCase && "aAbBh".includes(code))) text = text.toUpperCase();
    return text.padStart(width, flag === "0" ? "0" : " ");
  });
}

/**
 * Returns the C `strftime` for compiled packages, such as pandas' `Period`.
 * @param {() => import("../types.js").Module} module
 */
export function strftimeImports(module) {
  return {
    /** @param {number} buffer @param {number} size @param {number} format @param {number} pointer */
    strftime(buffer, size, format, pointer) {
      const { HEAP32, UTF8ToString, lengthBytesUTF8, stringToUTF8 } = module();
      const [pattern, tm] = [UTF8ToString(format), HEAP32.subarray(pointer >>> 2)];
      // Callers that ask for no zone often leave that field unset.
      const text = strftime(pattern, tm, pattern.includes("Z") ? UTF8ToString(tm[TM.zone]) : "");
      return lengthBytesUTF8(text) < size >>> 0 ? stringToUTF8(text, buffer, size >>> 0) : 0;
    },
  };
}
