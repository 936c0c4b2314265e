//! One scheduled file, and what is remembered of it between starts of the scheduler.

use std::fs::{File, TryLockError};
use std::time::SystemTime;

use anyhow::{Context, anyhow};
use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::timetable::Timetable;
use crate::pipeline::Pipeline;

pub struct Job {
    /// As the user wrote it.
    pub file: Utf8PathBuf,
    pub name: String,
    pub timetable: Option<Timetable>,
    pub notify: Option<Vec<String>>,
    /// Why the file could not be read last time. The schedule that it last had still holds.
    pub broken: Option<String>,
    modified: Option<SystemTime>,
    state: Utf8PathBuf,
    /// Kept here too, so that a full disk cannot make a run repeat.
    served: Option<Served>,
}

/// Every time of `timetable` up to `until` has had its run, or was given up.
#[derive(Clone, Serialize, Deserialize)]
struct Served {
    format: u32,
    timetable: String,
    until: Timestamp,
}

fn modified(file: &Utf8Path) -> Option<SystemTime> {
    file.metadata().and_then(|metadata| metadata.modified()).ok()
}

impl Job {
    pub fn load(file: &Utf8Path, results: &Utf8Path) -> anyhow::Result<Self> {
        let modified = modified(file);
        let Pipeline { name, schedule, .. } = Pipeline::load(file.as_str(), &mut Default::default())?;
        let timetable = schedule.as_ref().map(Timetable::new).transpose().map_err(|(_, message)| anyhow!(message))?;
        let notify = schedule.and_then(|schedule| schedule.notify);
        Ok(Self {
            file: file.into(),
            name,
            timetable,
            notify,
            broken: None,
            modified,
            state: results.join(".schedule"),
            served: None,
        })
    }

    pub fn was_edited(&self) -> bool {
        modified(&self.file) != self.modified
    }

    pub fn reread(&mut self) {
        self.modified = modified(&self.file);
        match Self::load(&self.file, &self.state) {
            Ok(fresh) => (self.timetable, self.notify, self.broken) = (fresh.timetable, fresh.notify, None),
            Err(error) => self.broken = Some(format!("{error:#}")),
        }
    }

    pub fn state_file(&self, extension: &str) -> Utf8PathBuf {
        self.state.join(format!("{}.{extension}", self.name))
    }

    /// The first time that has not had its run. A new or changed timetable owes nothing for the past.
    pub fn due(&mut self, now: Timestamp) -> Option<Timestamp> {
        let identity = self.timetable.as_ref().map(Timetable::identity);
        let stored =
            std::fs::read(self.state_file("json")).ok().and_then(|bytes| serde_json::from_slice::<Served>(&bytes).ok());
        let known = stored.into_iter().chain(self.served.clone()).filter(|served| served.format == 1);
        let latest = known
            .max_by_key(|served| served.until)
            .filter(|served| served.timetable == identity.clone().unwrap_or_default());
        let until = latest.map(|served| served.until).unwrap_or_else(|| {
            self.serve_until(now);
            now
        });
        self.timetable.as_ref()?.next_after(until)
    }

    pub fn serve_until(&mut self, until: Timestamp) {
        let served = Served {
            format: 1,
            timetable: self.timetable.as_ref().map(Timetable::identity).unwrap_or_default(),
            until,
        };
        if let Err(error) = self.write_state("json", &served) {
            self.say(format!("{error:#}; a restart may miss or repeat a run"));
        }
        self.served = Some(served);
    }

    pub fn write_state(&self, extension: &str, value: &impl Serialize) -> anyhow::Result<Utf8PathBuf> {
        let (path, bytes) = (self.state_file(extension), serde_json::to_vec_pretty(value)?);
        std::fs::create_dir_all(&self.state).with_context(|| format!("cannot create {}", self.state))?;
        pipe_cache::write_atomically(&path, &bytes)?;
        Ok(path)
    }

    /// The right to run this pipeline, or `None` while another scheduled run has it.
    pub fn try_lock(&self) -> anyhow::Result<Option<File>> {
        let path = self.state_file("lock");
        let open = std::fs::create_dir_all(&self.state)
            .and_then(|()| File::options().read(true).append(true).create(true).open(&path));
        let file = open.with_context(|| format!("cannot create {path}"))?;
        Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
    }

    pub fn say(&self, message: impl std::fmt::Display) {
        crate::ui::say(&format!("{}: {message}", self.name));
    }
}
