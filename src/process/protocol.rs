//! The messages between `pipe` and a supervisor: a length, then JSON, with open locks riding on the length.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use camino::Utf8PathBuf;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::teardown::Teardown;

/// The most that Linux passes in one message.
const MOST_LOCKS: usize = 253;

#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    pub program: String,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: Utf8PathBuf,
    /// Appended to.
    pub log: Utf8PathBuf,
    /// Takes stdout apart from the log.
    pub stdout: Option<Utf8PathBuf>,
    /// Masked in the log.
    pub secrets: Vec<String>,
    pub stop_timeout: Duration,
    /// Its first process is told to stop before the others, so that it can end its workers itself.
    pub stops_leader_first: bool,
    /// Runs to its end first, even if `pipe` dies meanwhile, so that `after` finds what it made.
    pub before: Vec<String>,
    /// Runs last, however the job ended.
    pub after: Option<Teardown>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Box<Job>),
    /// SIGTERM, then SIGKILL after the job's `stop_timeout`.
    Stop,
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Started {
        pid: i32,
    },
    /// The command has ended, and left processes that are now being ended.
    Exited(Exit),
    /// The command has ended, and so has everything that it started.
    Ended(Exit),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It had not ended `stop_timeout` after SIGTERM.
    Killed,
    /// It could not be started, logged or watched.
    Fault(String),
}

impl Exit {
    pub fn is_success(&self) -> bool {
        *self == Exit::Code(0)
    }

    /// A shell reports a child's death by signal N as 128 + N.
    pub fn is_by_sigterm(&self) -> bool {
        matches!(self, Exit::Signal(15) | Exit::Code(143))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "exited with status {code}"),
            Exit::Signal(signal) => {
                write!(f, "was ended by {}", signal_hook::low_level::signal_name(*signal).unwrap_or("a signal"))
            }
            Exit::Killed => f.write_str("was killed, as it had not ended within its stop_timeout"),
            Exit::Fault(cause) => f.write_str(cause),
        }
    }
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, locks: &[BorrowedFd]) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(4096);
    bytes.extend([0; 4]);
    serde_json::to_writer(&mut bytes, message)?;
    let length = (bytes.len() as u32 - 4).to_le_bytes();
    bytes[..4].copy_from_slice(&length);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_LOCKS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !locks.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(locks));
    }
    let sent =
        rustix::io::retry_on_intr(|| net::sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL))?;
    socket.write_all(&bytes[sent..])
}

/// An error means that the other side is gone.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_LOCKS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let received =
        rustix::io::retry_on_intr(|| net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, flags))?;
    socket.read_exact(&mut length[received.bytes..])?;
    let mut locks = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            locks.extend(descriptors);
        }
    }
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, locks))
}

/// Which of `descriptors` can be read, after waiting at most `limit` for one. A signal ends the wait early.
pub fn readable(descriptors: &[BorrowedFd], limit: Option<Duration>) -> Vec<bool> {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut polled: Vec<_> = descriptors.iter().map(|descriptor| PollFd::new(descriptor, PollFlags::IN)).collect();
    let _ = poll(&mut polled, limit.and_then(|limit| limit.try_into().ok()).as_ref());
    polled.iter().map(|descriptor| !descriptor.revents().is_empty()).collect()
}
