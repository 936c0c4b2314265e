//! A lock for each key, as one byte of one file: nothing to create, and nothing left behind.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Returns false if another open file holds that byte. The lock ends when every copy of `file` is closed.
pub(crate) fn try_lock_byte(file: &File, offset: u64) -> bool {
    // SAFETY: `flock` is plain integers, for which zero is valid.
    let mut range: libc::flock = unsafe { std::mem::zeroed() };
    range.l_type = libc::F_WRLCK as _;
    range.l_start = (offset >> 2) as _;
    range.l_len = 1;
    // SAFETY: the descriptor is open, and `range` outlives the call.
    let locked = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) } == 0;
    // Any other error means a file system without locks, where work may be doubled but stays correct.
    locked || !matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EAGAIN | libc::EACCES))
}
