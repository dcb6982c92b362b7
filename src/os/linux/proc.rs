//! Reads /proc, for monitor.rs, shell.rs and confine.rs.

use std::io;

use procfs::process::{Stat, all_processes};
use rustix::process::Pid;

/// Returns the processes whose /proc/PID/stat satisfies `matches`, including those that are dead but not reaped.
/// A process cannot hide by its name: `procfs` accepts any bytes there, parentheses too.
pub fn find_processes(matches: impl Fn(&Stat) -> bool) -> Vec<Pid> {
    let Ok(processes) = all_processes() else { return Vec::new() };
    let stats = processes.filter_map(|process| process.ok()?.stat().ok());
    stats.filter(matches).filter_map(|stat| Pid::from_raw(stat.pid)).collect()
}

/// Returns the bytes that a line such as `VmData:  12 kB` gives, or `None` if the file has no line for `field`.
///
/// `procfs::Meminfo` and `procfs::process::Status` cannot serve: each rejects the whole file if it lacks a line that we
/// do not need. Under gVisor, /proc/meminfo has no `Slab` and /proc/PID/status has no `SigQ`. This function can go when
/// `procfs` makes such lines optional.
pub fn read_size_field(path: &str, field: &str) -> io::Result<Option<u64>> {
    let text = std::fs::read_to_string(path)?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib = value.and_then(|value| value.strip_suffix("kB")?.trim().parse::<u64>().ok());
    Ok(kib.map(|kib| kib * 1024))
}
