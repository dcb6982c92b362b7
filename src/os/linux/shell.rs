//! Confining a terminal's shell, and ending all that it starts.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Context;
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

pub use super::chmod_proxy::ChmodProxy;
use crate::os::Grant;

/// The first that keeps a process from signalling those outside its sandbox.
const LANDLOCK: ABI = ABI::V6;
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// Confines the calling thread and all that it starts to `grants` and the terminal on standard output.
/// Some thread that is not confined must run the warden.
pub fn confine(grants: &[Grant]) -> anyhow::Result<ChmodProxy> {
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .handle_access(AccessNet::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?;
    for grant in grants {
        let place = open(grant).with_context(|| format!("cannot open {}", grant.path.display()))?;
        let mut access = AccessFs::from_read(LANDLOCK);
        if grant.writable {
            access |= AccessFs::from_write(LANDLOCK) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev);
        }
        if FileType::from_raw_mode(fstat(&place)?.st_mode) != FileType::Directory {
            access &= AccessFs::from_file(LANDLOCK);
        }
        rules = rules.add_rule(PathBeneath::new(place, access))?;
    }
    let plain = AccessFs::ReadFile | AccessFs::WriteFile;
    for (path, device) in DEVICES.into_iter().filter_map(|path| Some((path, PathFd::new(path).ok()?))) {
        let access = if path == "/dev/tty" { plain | AccessFs::IoctlDev } else { plain };
        rules = rules.add_rule(PathBeneath::new(device, access))?;
    }
    if rustix::termios::isatty(io::stdout()) {
        rules = rules.add_rule(PathBeneath::new(io::stdout().as_fd(), plain | AccessFs::IoctlDev))?;
    }
    rules.restrict_self()?;
    shed_privileges()?;
    let writable = grants.iter().filter(|grant| grant.writable).map(|grant| grant.path.clone());
    Ok(ChmodProxy::new(super::shell_filter::apply()?, writable.collect()))
}

/// The path had no links at the start. One that is there now may be a guest's work, through another mount.
fn open(grant: &Grant) -> io::Result<OwnedFd> {
    let open = |path| openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    if grant.writable && !grant.path.exists() {
        open(grant.path.ancestors().find(|path| path.exists()).unwrap_or(&grant.path))?;
        std::fs::create_dir_all(&grant.path)?;
    }
    Ok(open(&grant.path)?)
}

/// Drops root's capabilities, which no program can then regain, and keeps inherited descriptors from the shell.
fn shed_privileges() -> io::Result<()> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    let (header, none) = ([CAPABILITY_VERSION_3, 0], [0u32; 6]);
    // SAFETY: `capset` reads a header and two sets of three words. `close_range` only sets a flag here.
    let failed = unsafe {
        libc::syscall(libc::SYS_capset, header.as_ptr(), none.as_ptr()) != 0
            || libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Makes this process the parent of each descendant that loses its own.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Kills and reaps this process's children, and those that it inherits by that, until there are none.
/// No other thread may reap meanwhile.
pub fn end_descendants(_shell: Pid) {
    let wait = |child, more| {
        retry_on_intr(|| process::waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | more))
    };
    loop {
        // The kernel confirms each as a child, whose id cannot pass to another process before it is reaped.
        let mut doomed = children();
        doomed.retain(|&child| {
            wait(child, WaitIdOptions::NOHANG).is_ok() && process::kill_process(child, Signal::KILL).is_ok()
        });
        if doomed.is_empty() {
            return;
        }
        for child in doomed {
            // The whole group too, so that processes cannot fork faster than they are found.
            if wait(child, WaitIdOptions::empty()).is_ok()
                && let Some(group) = descendants_group(child)
            {
                let _ = process::kill_process_group(group, Signal::KILL);
            }
            let _ = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
        }
    }
}

/// The group of a child that is dead and not reaped, which keeps the group's id from being reused.
///
/// A descendant can be in a session other than ours only if a descendant made it, and nobody can join a session.
/// So such a group holds descendants alone.
fn descendants_group(child: Pid) -> Option<Pid> {
    let child = child.as_raw_nonzero().get();
    // SAFETY: these calls only return ids. Unlike rustix's, they can return 0, for a leader in another namespace.
    let (group, session, ours) = unsafe { (libc::getpgid(child), libc::getsid(child), libc::getsid(0)) };
    // To `kill`, group 1 means every process.
    if group > 1 && session > 1 && session != ours { Pid::from_raw(group) } else { None }
}

fn children() -> Vec<Pid> {
    let parent = |pid: &Pid| {
        let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        Pid::from_raw(String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?)
    };
    let all = std::fs::read_dir("/proc").into_iter().flatten();
    all.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|pid| parent(pid) == Some(process::getpid()))
        .collect()
}
