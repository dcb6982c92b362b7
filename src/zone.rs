//! Time zones, as the variable `TZ` names them.

use jiff::tz::TimeZone;

/// The zone of an IANA name such as `Asia/Tokyo`, or of a POSIX rule such as `EST5EDT,M3.2.0,M11.1.0`.
pub fn find(name: &str) -> Option<TimeZone> {
    let name = name.trim_start_matches(':').trim_start_matches("/usr/share/zoneinfo/");
    // A rule that names a summer time and gives no dates has those of the United States, as in glibc.
    let with_usual_dates = || TimeZone::posix(&format!("{name},M3.2.0,M11.1.0"));
    TimeZone::get(name).or_else(|_| TimeZone::posix(name)).or_else(|_| with_usual_dates()).ok()
}
