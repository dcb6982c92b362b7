//! What a guest process does to itself before it runs any user's code. Forks inherit all of it.

use std::io;
use std::os::fd::OwnedFd;

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::filters;
use crate::wire::{Gap, Layer};

/// Room under the data limit for V8's own growth: compiled code, stacks and its heap.
const ENGINE_ALLOWANCE: u64 = 96 << 20;

fn gap<T>(layer: Layer, result: anyhow::Result<T>, gaps: &mut Vec<Gap>) -> Option<T> {
    result.map_err(|error| gaps.push(Gap { layer, reason: format!("{error:#}") })).ok()
}

/// Prepares for forking. Returns the descriptor through which the server approves each fork.
pub fn before_engine(may_fork: bool) -> (Vec<Gap>, Option<OwnedFd>) {
    // Under memory pressure the kernel should end a session rather than the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut gaps = Vec::new();
    if !may_fork {
        return (gaps, None);
    }
    let gate = gap(Layer::ForkGate, filters::keep_mappings().and_then(|()| filters::gate_forks()), &mut gaps);
    (gaps, gate)
}

/// Gives up everything but descriptor 0, and all but `room` more bytes of memory.
pub fn seal(may_fork: bool, room: u64) -> Vec<Gap> {
    let mut gaps = Vec::new();
    gap(Layer::MemoryLimit, limit_memory(room), &mut gaps);
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let open = open_descriptors();
    gap(Layer::Landlock, deny_all_paths(), &mut gaps);
    for descriptor in open.into_iter().filter(|&descriptor| descriptor != 0) {
        // SAFETY: nothing in this process uses a descriptor but 0 from here on.
        unsafe { libc::close(descriptor) };
    }
    gap(Layer::Seccomp, filters::allow_list(may_fork), &mut gaps);
    gaps
}

/// Forks a sibling, which is the server's child. Returns true in the new process.
pub fn fork() -> io::Result<bool> {
    loop {
        // SAFETY: the process has one thread, so no lock is held and libc's fork handlers have no work.
        match unsafe { libc::syscall(libc::SYS_clone, filters::FORK_FLAGS, 0usize, 0usize, 0usize, 0usize) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return Err(io::Error::last_os_error()),
            pid => return Ok(pid == 0),
        }
    }
}

fn open_descriptors() -> Vec<i32> {
    match std::fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect(),
        Err(_) => (0..1024).collect(),
    }
}

/// `RLIMIT_AS` cannot serve, as V8 reserves many gigabytes. It also starts with hundreds of
/// megabytes of untouched data, so the limit is relative to what is mapped now.
fn limit_memory(room: u64) -> anyhow::Result<()> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmData:")?.strip_suffix("kB")?.trim().parse().ok());
    let mapped: u64 = kib.ok_or_else(|| anyhow::anyhow!("/proc/self/status has no VmData"))?;
    let limit = Some(mapped * 1024 + room + ENGINE_ALLOWANCE);
    Ok(setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?)
}

fn deny_all_paths() -> anyhow::Result<()> {
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .restrict_self()?;
    anyhow::ensure!(status.ruleset != RulesetStatus::NotEnforced, "the kernel does not have it switched on");
    Ok(())
}

#[cfg(test)]
mod tests;
