//! Changes the command line that `ps` shows, so that src/guest/mod.rs can show each process's role there. The kernel
//! reads the command line from the process's own memory, so changing it takes no system call.

unsafe extern "C" {
    /// libc's pointer to the first argument. The other arguments follow without a gap, each with its NUL.
    static program_invocation_name: *mut u8;
}

/// The memory that holds the process's command line.
pub struct ProcessTitle(&'static mut [u8]);

impl ProcessTitle {
    /// # Safety
    /// Call this once, and do not read the process's arguments afterwards.
    pub unsafe fn take() -> Self {
        let len = std::env::args_os().map(|argument| argument.len() + 1).sum();
        // SAFETY: the kernel put the arguments there, in writable memory that lasts as long as the process.
        Self(unsafe { std::slice::from_raw_parts_mut(program_invocation_name, len) })
    }

    /// Replaces the command line with `text`, cut to the length of the original command line.
    pub fn set(&mut self, text: &str) {
        let len = text.len().min(self.0.len() - 1);
        self.0.fill(0);
        self.0[..len].copy_from_slice(&text.as_bytes()[..len]);
    }
}
