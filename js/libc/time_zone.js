// Local time for the C library, and so for Python, sqlite and numpy alike. Emscripten's own knows only the host's time
// zone. js/boot.js installs the imports, and python/_sandbox/repairs/clocks.py sets the zone.

import { ops } from "../runtime/ops.js";

/** @typedef {{ seconds: number, isSummer: boolean, abbreviation: string }} UtcOffset */

const [HOUR, DAY] = [3600, 86_400];
/** The fields of C's `struct tm`, in their order. Each is one 32-bit word. */
export const TM = {
  second: 0,
  minute: 1,
  hour: 2,
  day: 3,
  month: 4,
  year: 5,
  weekday: 6,
  yearDay: 7,
  isSummer: 8,
  offset: 9,
  zone: 10,
};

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

/**
 * Sets the local time zone. If there is no such zone, it sets UTC, as glibc does, and returns false.
 * @param {string} name
 */
export function setZone(name) {
  const exists = ops.op_zone_offset(name, 0) !== null;
  zone = exists ? name : "UTC";
  return exists;
}

/** @param {number} time in seconds since 1970 */
const offsetAt = (time) => /** @type {UtcOffset} */ (ops.op_zone_offset(zone, time));

/**
 * Returns what the fields of `tm` would mean in UTC, in seconds since 1970. The fields may be out of range.
 * @param {ArrayLike<number>} tm
 */
function asIfUtc(tm) {
  // `Date.UTC` would take a year below 100 to be in the 1900s.
  const midnight = new Date(0).setUTCFullYear(tm[TM.year] + 1900, tm[TM.month], tm[TM.day]);
  return midnight / 1e3 + tm[TM.hour] * HOUR + tm[TM.minute] * 60 + tm[TM.second];
}

/** Returns the moment that a local time names, in seconds since 1970. @param {ArrayLike<number>} tm */
export function localToUnixTime(tm) {
  const local = asIfUtc(tm);
  // When the clocks change, a local time fits both of these offsets or neither.
  const nearby = [offsetAt(local - DAY), offsetAt(local + DAY)];
  const fitting = nearby.filter(({ seconds }) => offsetAt(local - seconds).seconds === seconds);
  const likeliest = fitting[0] ?? nearby[0];
  if (tm[TM.isSummer] < 0) return local - likeliest.seconds;

  const isSummer = tm[TM.isSummer] > 0;
  const seasons = [-90, 90, -180, 180].map((days) => offsetAt(local + days * DAY));
  const matching = [...fitting, ...nearby, ...seasons].find((offset) => offset.isSummer === isSummer);
  return local - (matching?.seconds ?? likeliest.seconds + (isSummer ? HOUR : -HOUR));
}

/** @param {() => import("../types.js").Module} module */
export function zoneImports(module) {
  /** @param {number} time @param {number} pointer to a `struct tm` */
  function writeLocalTime(time, pointer) {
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
    _localtime_js: (time, pointer) => writeLocalTime(Number(time), pointer),
    /** @param {number} pointer */
    _mktime_js(pointer) {
      const time = localToUnixTime(module().HEAP32.subarray(pointer >>> 2));
      if (Number.isNaN(time)) return -1n;
      writeLocalTime(time, pointer);
      return BigInt(time);
    },
  };
}
