//! A file that is written through a shared memory mapping, so that a write outlives the process
//! without a system call.
//!
//! The kernel reports a truncated file, a full disk or a read error as `SIGBUS`. The handler here
//! replaces the mapping with anonymous memory, so the write completes and is then reported as failed.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence};
use std::{io, mem, ptr};

/// The one mapping that may exist at a time.
static START: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static LENGTH: AtomicUsize = AtomicUsize::new(0);
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);
/// The action that the handler replaced. It is never freed, since the handler may be reading it.
static PREVIOUS_ACTION: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

const PROTECTION: c_int = libc::PROT_READ | libc::PROT_WRITE;

pub struct MappedFile {
    file: File,
    start: *mut u8,
    length: usize,
}

impl MappedFile {
    /// Sets the length of `file`, without allocating disk blocks, and maps it.
    pub fn new(file: File, length: usize) -> io::Result<Self> {
        assert!(START.load(Relaxed).is_null(), "another file is already mapped");
        // Exceeding the limit would raise `SIGXFSZ`, which ends the process.
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid output parameter.
        check_status(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
        if limit.rlim_cur < length as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.set_len(length as u64)?;
        install_signal_handler()?;
        // SAFETY: the kernel chooses an unused address range.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), length, PROTECTION, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        HAS_FAULTED.store(false, SeqCst);
        LENGTH.store(length, SeqCst);
        START.store(start.cast(), SeqCst);
        Ok(Self { file, start: start.cast(), length })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.length);
        // SAFETY: the range is inside the mapping, to which no Rust reference exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.add(offset), bytes.len()) };
    }

    /// Writes `value` in little-endian order, atomically and after all earlier writes.
    #[inline]
    pub fn publish(&mut self, offset: usize, value: u64) {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.length);
        // SAFETY: the address is aligned, and inside the mapping.
        unsafe { AtomicU64::from_ptr(self.start.add(offset).cast()) }.store(value.to_le(), Release);
    }

    /// Whether any write so far has failed to reach the file.
    #[inline]
    pub fn has_faulted(&self) -> bool {
        compiler_fence(SeqCst);
        HAS_FAULTED.load(Relaxed)
    }

    /// Removes the pages of `range` from the process's resident set. Their contents stay in the file.
    pub fn release_pages(&mut self, range: Range<usize>) {
        assert!(range.end <= self.length);
        // SAFETY: the range is inside the mapping. A failure only leaves the pages resident.
        unsafe {
            libc::madvise(self.start.add(range.start).cast(), range.len(), libc::MADV_DONTNEED)
        };
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        START.store(ptr::null_mut(), SeqCst);
        // SAFETY: this is the whole mapping, and nothing uses it afterwards.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// Call it again after a configuration change: `crash-log-enabled` makes the server replace the handler.
pub fn install_signal_handler() -> io::Result<()> {
    // SAFETY: all zeros is a valid action with an empty mask, and `on_sigbus` fits `SA_SIGINFO`.
    unsafe {
        let [mut action, mut previous]: [libc::sigaction; 2] = mem::zeroed();
        action.sa_sigaction = on_sigbus as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        check_status(libc::sigaction(libc::SIGBUS, ptr::null(), &mut previous))?;
        if previous.sa_sigaction != action.sa_sigaction {
            PREVIOUS_ACTION.store(Box::into_raw(Box::new(previous)), SeqCst);
            check_status(libc::sigaction(libc::SIGBUS, &action, ptr::null_mut()))?;
        }
    }
    Ok(())
}

unsafe extern "C" fn on_sigbus(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    let (start, length) = (START.load(SeqCst), LENGTH.load(SeqCst));
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: the kernel passes a valid `info`. These are plain system calls, which take no lock, and
    // `mmap` replaces only the range of the module's own mapping.
    unsafe {
        let is_fault = (*info).si_code > 0;
        if is_fault
            && !start.is_null()
            && (*info).si_addr().addr().wrapping_sub(start.addr()) < length
            && libc::mmap(start.cast(), length, PROTECTION, flags, -1, 0) != libc::MAP_FAILED
        {
            return HAS_FAULTED.store(true, SeqCst);
        }
        // The signal is for the server's crash report. A fault recurs when this handler returns.
        libc::sigaction(signal, PREVIOUS_ACTION.load(SeqCst), ptr::null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}

fn check_status(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
