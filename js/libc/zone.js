// Local time for the C library, and so for Python, sqlite and numpy alike. Emscripten's own knows only the host's zone.

import { ops } from "../runtime/ops.js";

/** @typedef {{ seconds: number, isSummer: boolean, abbreviation: string }} Offset */

const [HOUR, DAY] = [3600, 86_400];
/** The fields of C's `struct tm`, in their order. Each is one 32-bit word. */
export const TM = { second: 0, minute: 1, hour: 2, day: 3, month: 4, year: 5, weekday: 6, yearDay: 7, isSummer: 8, offset: 9, zone: 10 };

let zone = "UTC";
/** Abbreviations as C strings, which must never be freed. @type {Map<string, number>} */
let names = new Map();

export function save() {
  return { zone, names: [...names] };
}

/** @param {ReturnType<typeof save>} saved */
export function restore(saved) {
  zone = saved.zone;
  names = new Map(saved.names);
}

/** False if there is no such zone, which leaves UTC, as in glibc. @param {string} name */
export function setZone(name) {
  const exists = ops.op_zone_offset(name, 0) !== null;
  zone = exists ? name : "UTC";
  return exists;
}

/** @param {number} time in seconds since 1970 */
const offsetAt = (time) => /** @type {Offset} */ (ops.op_zone_offset(zone, time));

/** What the fields would mean in UTC, in seconds since 1970. They may be out of range. @param {ArrayLike<number>} tm */
function asIfUtc(tm) {
  // `Date.UTC` would take a year below 100 to be in the 1900s.
  const midnight = new Date(0).setUTCFullYear(tm[TM.year] + 1900, tm[TM.month], tm[TM.day]);
  return midnight / 1e3 + tm[TM.hour] * HOUR + tm[TM.minute] * 60 + tm[TM.second];
}

/** The moment that a local time names, in seconds since 1970. @param {ArrayLike<number>} tm */
export function timeOf(tm) {
  const local = asIfUtc(tm);
  // When the clocks change, a local time fits both of these or neither.
  const nearby = [offsetAt(local - DAY), offsetAt(local + DAY)];
  const fitting = nearby.filter(({ seconds }) => offsetAt(local - seconds).seconds === seconds);
  const likeliest = fitting[0] ?? nearby[0];
  if (tm[TM.isSummer] < 0) return local - likeliest.seconds;

  const isSummer = tm[TM.isSummer] > 0;
  const seasons = [-90, 90, -180, 180].map((days) => offsetAt(local + days * DAY));
  const asked = [...fitting, ...nearby, ...seasons].find((offset) => offset.isSummer === isSummer);
  return local - (asked?.seconds ?? likeliest.seconds + (isSummer ? HOUR : -HOUR));
}

/** @param {() => import("../types.js").Module} module */
export function zoneImports(module) {
  /** @param {number} time @param {number} pointer to a `struct tm` */
  function fill(time, pointer) {
    const { seconds, isSummer, abbreviation } = offsetAt(time);
    if (!names.has(abbreviation)) names.set(abbreviation, module().stringToNewUTF8(abbreviation));
    const { HEAP32, _tzname } = module();
    // The caller then takes `tm_zone` from this table.
    HEAP32[(_tzname >>> 2) + Number(isSummer)] = names.get(abbreviation) ?? 0;
    const date = new Date((time + seconds) * 1e3);
    const yearDay = Math.floor((date.getTime() - new Date(0).setUTCFullYear(date.getUTCFullYear())) / 1e3 / DAY);
    const clock = [date.getUTCSeconds(), date.getUTCMinutes(), date.getUTCHours()];
    const calendar = [date.getUTCDate(), date.getUTCMonth(), date.getUTCFullYear() - 1900, date.getUTCDay(), yearDay];
    HEAP32.set([...clock, ...calendar, Number(isSummer), seconds], pointer >>> 2);
  }

  return {
    /** @param {bigint} time @param {number} pointer */
    _localtime_js: (time, pointer) => fill(Number(time), pointer),
    /** @param {number} pointer */
    _mktime_js(pointer) {
      const time = timeOf(module().HEAP32.subarray(pointer >>> 2));
      if (Number.isNaN(time)) return -1n;
      fill(time, pointer);
      return BigInt(time);
    },
  };
}
