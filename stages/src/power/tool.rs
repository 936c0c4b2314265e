//! The vendors' tools, run once in their watch mode: starting one for each sample would disturb the server.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use super::samples::{self, Columns};

pub struct Tool {
    pub program: &'static str,
    options: &'static [&'static str],
    /// The words that confine it to these GPUs.
    select: fn(&[String]) -> Vec<String>,
}

pub const TOOLS: &[Tool] = &[
    Tool {
        program: "nvidia-smi",
        options: &["--query-gpu=timestamp,index,power.draw", "--format=csv", "--loop-ms=500"],
        select: |gpus| vec![format!("--id={}", gpus.join(","))],
    },
    Tool {
        program: "amd-smi",
        options: &["metric", "--power", "--csv", "--watch", "1"],
        select: |gpus| [&["--gpu".into()], gpus].concat(),
    },
];

pub struct Reading {
    /// When it arrived. The tools' own stamps lack a zone (NVIDIA) or a fraction of a second (AMD).
    pub time: Timestamp,
    pub gpu: u32,
    pub watts: Option<f64>,
}

pub struct Watch {
    child: Child,
    lines: Receiver<(Timestamp, Vec<u8>)>,
    columns: Option<Columns>,
    /// The last line that was no reading, which says why when the tool gives up.
    last_remark: String,
}

impl Tool {
    pub fn watch(&self, gpus: &[String]) -> io::Result<Watch> {
        let (output, writer) = terminal().map_err(io::Error::other)?;
        let child = Command::new(self.program)
            .args(self.options)
            .args((self.select)(gpus))
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            // The signal that stops the sampler must not reach the tool, which still owes a last reading.
            .process_group(0)
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(output)
                .split(b'\n')
                .map_while(Result::ok)
                .all(|line| sender.send((Timestamp::now(), line)).is_ok())
        });
        Ok(Watch { child, lines, columns: None, last_remark: String::new() })
    }
}

/// The two ends of a pseudo-terminal. Into a pipe, C and Python programs hold their lines back until a buffer is full.
fn terminal() -> io::Result<(File, File)> {
    let reader = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&reader)?;
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let writer = rustix::fs::open(pty::ptsname(&reader, Vec::new())?, flags, Mode::empty())?;
    Ok((reader.into(), writer.into()))
}

impl Watch {
    /// The next line's reading. `None` if that line is none or does not come in time; an error if the tool has ended.
    pub fn next(&mut self, patience: Duration) -> anyhow::Result<Option<Reading>> {
        let (time, line) = match self.lines.recv_timeout(patience) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            Err(RecvTimeoutError::Disconnected) => anyhow::bail!("ended: {}", self.last_remark),
        };
        let Some(Ok(row)) = samples::reader(line.as_slice()).into_records().next() else { return Ok(None) };
        if let Ok(columns) = Columns::of(&row) {
            self.columns = Some(columns);
            return Ok(None);
        }
        let reading = self.columns.and_then(|columns| {
            let gpu = row.get(columns.gpu)?.parse().ok()?;
            Some(Reading { time, gpu, watts: samples::watts(row.get(columns.power)?) })
        });
        if reading.is_none() {
            self.last_remark = String::from_utf8_lossy(&line).trim().to_owned();
        }
        Ok(reading)
    }
}

impl Drop for Watch {
    /// Does not wait: a tool that hangs in the driver cannot be reaped.
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_child(&self.child);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}
