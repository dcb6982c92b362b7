//! The clocks, in microseconds, and the offset of local time. js/libc/clock.js and js/libc/time_zone.js call these
//! through ops.rs.

use std::cell::{Cell, RefCell};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

thread_local! {
    /// The processor time that this process's ancestors had used when they forked, in microseconds.
    static INHERITED_MICROSECONDS: Cell<f64> = const { Cell::new(0.0) };
    /// The zone that was last asked for, and its name.
    static LAST_ZONE: RefCell<Option<(String, TimeZone)>> = const { RefCell::new(None) };
}

/// A time zone's offset from UTC at some moment.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ZoneOffset {
    seconds: i32,
    is_summer: bool,
    abbreviation: String,
}

fn microseconds(clock: ClockId) -> f64 {
    let now = clock_gettime(clock);
    now.tv_sec as f64 * 1e6 + now.tv_nsec as f64 / 1e3
}

pub fn monotonic() -> f64 {
    microseconds(ClockId::Monotonic)
}

pub fn wall() -> f64 {
    microseconds(ClockId::Realtime)
}

/// Returns the processor time that this process and those it was forked from have used.
pub fn processor() -> f64 {
    INHERITED_MICROSECONDS.get() + microseconds(ClockId::ProcessCPUTime)
}

/// Makes [`processor`] count on from `from` in a new fork. The kernel starts a fork's processor clock at zero, and
/// Python's clock must not go back.
pub fn continue_processor_time(from: f64) {
    INHERITED_MICROSECONDS.set(from);
}

/// Returns the offset of `zone` at the given time, or `None` if there is no such zone.
pub fn offset(zone: &str, unix_seconds: i64) -> Option<ZoneOffset> {
    LAST_ZONE.with_borrow_mut(|last_zone| {
        if last_zone.as_ref().is_none_or(|(name, _)| name != zone) {
            *last_zone = Some((zone.into(), crate::zone::find(zone)?));
        }
        let seconds = unix_seconds.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
        let info = last_zone.as_ref()?.1.to_offset_info(Timestamp::from_second(seconds).ok()?);
        let abbreviation = info.abbreviation().into();
        Some(ZoneOffset { seconds: info.offset().seconds(), is_summer: info.dst().is_dst(), abbreviation })
    })
}
