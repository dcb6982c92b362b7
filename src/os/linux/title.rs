//! The command line that `ps` shows. The kernel reads it from the process's own memory, so changing it takes no
//! system call.

unsafe extern "C" {
    /// libc's pointer to the first argument. The others follow it without a gap, each with its NUL.
    static program_invocation_name: *mut u8;
}

pub struct Title(&'static mut [u8]);

impl Title {
    /// # Safety
    /// Call it once, and do not read the process's arguments afterwards.
    pub unsafe fn take() -> Self {
        let len = std::env::args_os().map(|argument| argument.len() + 1).sum();
        // SAFETY: the kernel put the arguments there, in writable memory that lasts as long as the process.
        Self(unsafe { std::slice::from_raw_parts_mut(program_invocation_name, len) })
    }

    /// What does not fit the original command line is cut.
    pub fn set(&mut self, text: &str) {
        let len = text.len().min(self.0.len() - 1);
        self.0.fill(0);
        self.0[..len].copy_from_slice(&text.as_bytes()[..len]);
    }
}
