//! What the server learns about its guests from the kernel, and its say over their forks.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, sockopt};
use rustix::process::Pid;

use super::notify::{self, Verdict};
use crate::os::{MemoryShare, Usage};

/// Has the kernel attach the sender's identity to what arrives on `socket`.
pub fn expect_greeting(socket: impl AsFd) -> io::Result<()> {
    Ok(sockopt::set_socket_passcred(socket, true)?)
}

/// Reads a new process's first byte. Returns who sent it, and the descriptor that came with it.
pub fn read_greeting(socket: impl AsFd) -> io::Result<(Option<Pid>, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1), ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (mut sender, mut gift) = (None, None);
    for message in control.drain() {
        match message {
            RecvAncillaryMessage::ScmCredentials(credentials) => sender = Some(credentials.pid),
            RecvAncillaryMessage::ScmRights(mut descriptors) => gift = descriptors.next(),
            _ => {}
        }
    }
    sockopt::set_socket_passcred(socket, false)?;
    Ok((sender, gift))
}

/// Answers each attempt to fork behind `gate`, until no process is left behind it. Blocks.
pub fn guard_forks(gate: OwnedFd, permit: impl Fn(Pid) -> bool) {
    notify::serve(&gate, |attempt| match Pid::from_raw(attempt.pid as i32).is_some_and(&permit) {
        // The allow-list fixes the call's flags, which are not in memory.
        true => Verdict::Continue,
        false => Verdict::Fail(libc::EPERM),
    });
}

/// The numeric fields of /proc/PID/stat, indexed as in proc(5).
fn stat(pid: Pid) -> Option<impl Fn(usize) -> Option<u64>> {
    let text = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    Some(move |field: usize| text.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok())
}

pub fn usage(pid: Pid) -> Option<Usage> {
    let field = stat(pid)?;
    // SAFETY: `sysconf` has no preconditions.
    let (ticks, page) = unsafe { (libc::sysconf(libc::_SC_CLK_TCK) as u64, libc::sysconf(libc::_SC_PAGESIZE) as u64) };
    Some(Usage {
        cpu: Duration::from_millis((field(14)? + field(15)?) * 1000 / ticks),
        resident_bytes: field(24)? * page,
        faulted_bytes: (field(10)? + field(12)?) * page,
    })
}

/// From a line such as `Pss:  12 kB`.
fn bytes_in(text: &str, name: &str) -> Option<u64> {
    let kib = text.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB")?.trim().parse::<u64>().ok());
    Some(kib? << 10)
}

/// The kernel walks all the process's pages for this.
pub fn memory_share(pid: Pid) -> Option<MemoryShare> {
    let text = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", pid.as_raw_nonzero())).ok()?;
    Some(MemoryShare {
        proportional_bytes: bytes_in(&text, "Pss:")?,
        private_bytes: bytes_in(&text, "Private_Dirty:")?,
    })
}

/// The machine's memory, or the least that a cgroup around this process allows. None if guests cannot be measured.
pub fn memory_size() -> Option<u64> {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let mut size = bytes_in(&read("/proc/meminfo".as_ref())?, "MemTotal:")?;
    for line in read("/proc/self/cgroup".as_ref()).unwrap_or_default().lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            ["0", "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // In a container the root may be its own group, so each level is tried.
        let limit_of = |level: &Path| read(&Path::new(root).join(level).join(file))?.trim().parse::<u64>().ok();
        size = Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit_of).fold(size, u64::min);
    }
    Some(size)
}

pub fn members(group: Pid) -> Vec<Pid> {
    let all = std::fs::read_dir("/proc").into_iter().flatten();
    all.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| stat(pid).and_then(|field| field(5)) == Some(group.as_raw_nonzero().get() as u64))
        .collect()
}

/// This program, even after its file was replaced by an upgrade.
pub fn own_executable() -> io::Result<std::path::PathBuf> {
    let on_disk = std::env::current_exe()?;
    // The real path is preferred because it gives the process its name in `ps`.
    Ok(if on_disk.exists() { on_disk } else { "/proc/self/exe".into() })
}
