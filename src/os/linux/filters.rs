//! A guest's three seccomp filters. The kernel runs them all and takes the strictest answer.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::notify;

/// The one `clone` allowed. `CLONE_PARENT` makes every guest a child of the server.
pub const FORK_FLAGS: usize = (libc::CLONE_PARENT | libc::SIGCHLD) as usize;

/// None of these opens, creates or signals anything.
const ALWAYS_ALLOWED: &[libc::c_long] = &[
    libc::SYS_recvmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_ppoll,
    libc::SYS_close,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_dup2,
    libc::SYS_dup3,
    libc::SYS_brk,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_pkey_mprotect,
    libc::SYS_clock_gettime,
    libc::SYS_gettimeofday,
    libc::SYS_getrandom,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_restart_syscall,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Matches when the bits of argument `index` under `mask` are one of `values`.
fn argument(index: u8, mask: i32, values: &[i32]) -> anyhow::Result<Vec<SeccompRule>> {
    let rule = |&value: &i32| {
        let operator = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
        SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value as u64)?])
    };
    Ok(values.iter().map(rule).collect::<Result<_, _>>()?)
}

fn compile(rules: Rules, on_match: SeccompAction, otherwise: SeccompAction) -> anyhow::Result<BpfProgram> {
    Ok(SeccompFilter::new(rules, otherwise, on_match, std::env::consts::ARCH.try_into()?)?.try_into()?)
}

/// V8 marks its mappings `MADV_DONTFORK`, which would leave them out of a fork. This makes that call
/// succeed without effect, so it must come before V8 starts.
pub fn keep_mappings() -> anyhow::Result<()> {
    let rules = Rules::from([(libc::SYS_madvise, argument(2, -1, &[libc::MADV_DONTFORK])?)]);
    Ok(seccompiler::apply_filter(&compile(rules, SeccompAction::Errno(0), SeccompAction::Allow)?)?)
}

/// Makes each fork wait for the approval of whoever holds the returned descriptor.
pub fn gate_forks() -> anyhow::Result<OwnedFd> {
    let rules = Rules::from([(libc::SYS_clone, argument(0, -1, &[FORK_FLAGS as i32])?)]);
    Ok(notify::install(compile(rules, notify::ASK, SeccompAction::Allow)?)?)
}

/// Fails every other call with `EPERM`. V8 and libc probe for optional files, so a refusal must not kill.
pub fn allow_list(may_fork: bool) -> anyhow::Result<()> {
    let mut rules: Rules = ALWAYS_ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    // Shared and stack mappings would not count against the memory limit.
    // The only file that a guest ever has to map is an image, which the server lends it to read.
    let kind = libc::MAP_TYPE | libc::MAP_GROWSDOWN | libc::MAP_HUGETLB | libc::MAP_LOCKED;
    rules.insert(libc::SYS_mmap, argument(3, kind, &[libc::MAP_PRIVATE])?);
    let advice = [libc::MADV_DONTNEED, libc::MADV_FREE, libc::MADV_DONTFORK, libc::MADV_HUGEPAGE];
    rules.insert(libc::SYS_madvise, argument(2, -1, &advice)?);
    let plain = [libc::FUTEX_WAIT, libc::FUTEX_WAKE, libc::FUTEX_WAIT_BITSET].map(|op| op | libc::FUTEX_PRIVATE_FLAG);
    rules.insert(libc::SYS_futex, argument(1, !libc::FUTEX_CLOCK_REALTIME, &plain)?);
    // V8's handler steps aside for a fault that is not WebAssembly's, which would otherwise repeat for ever.
    rules.insert(libc::SYS_rt_sigaction, argument(0, -1, &[libc::SIGSEGV])?);
    // Rust checks a descriptor before it closes it, in debug builds.
    rules.insert(libc::SYS_fcntl, argument(1, -1, &[libc::F_GETFD])?);
    if may_fork {
        rules.insert(libc::SYS_clone, argument(0, -1, &[FORK_FLAGS as i32])?);
    }
    Ok(seccompiler::apply_filter(&compile(rules, SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32))?)?)
}
