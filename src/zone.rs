//! Looks up a time zone by a value of the variable `TZ`, for `--timezone` and for the clock that Python sees.

use jiff::tz::TimeZone;

/// Returns the zone of an IANA name such as `Asia/Tokyo`, or of a POSIX rule such as `EST5EDT,M3.2.0,M11.1.0`.
pub fn find(name: &str) -> Option<TimeZone> {
    let name = name.trim_start_matches(':').trim_start_matches("/usr/share/zoneinfo/");
    // As in glibc, a rule that names a summer time and gives no dates gets the dates of the United States.
    let with_us_dates = || TimeZone::posix(&format!("{name},M3.2.0,M11.1.0"));
    TimeZone::get(name).or_else(|_| TimeZone::posix(name)).or_else(|_| with_us_dates()).ok()
}
