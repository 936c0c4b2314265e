use camino::{Utf8Path, Utf8PathBuf};

use super::*;

/// A clock that moves only when it is waited on, and runs that only take time.
struct Simulation {
    folder: tempfile::TempDir,
    files: Vec<Utf8PathBuf>,
    now: Timestamp,
    stop: Timestamp,
    run_hours: i64,
    exit: u8,
    starts: Vec<String>,
    /// What each run does to its pipeline's file.
    edit: Option<String>,
}

fn pipeline(cron: &str) -> String {
    format!("[schedule]\ncron = '{cron}'\ntimezone = 'Europe/Berlin'\n[stages.a]\nrun = 'true'\n")
}

impl World for Simulation {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn say(&self, job: &Job, message: impl std::fmt::Display) {
        println!("{}: {message}", job.name);
    }

    fn sleep_until(&mut self, moment: Timestamp) -> Result<(), Stopped> {
        assert!(moment > self.now, "a sleep of no length would spin");
        self.now = moment.min(self.stop);
        if self.now == self.stop { Err(Stopped(15)) } else { Ok(()) }
    }

    fn run(&mut self, job: &Job, _: Option<Timestamp>, _: Option<&File>) -> Result<u8, Stopped> {
        let start = self.now.in_tz("Europe/Berlin").unwrap().strftime("%d %H:%M %Z");
        self.starts.push(if self.files.len() > 1 { format!("{} {start}", job.name) } else { start.to_string() });
        if let Some(text) = &self.edit {
            std::fs::write(&job.file, text).unwrap();
        }
        self.sleep_until(self.now + SignedDuration::from_hours(self.run_hours) + SignedDuration::from_millis(1))?;
        Ok(self.exit)
    }
}

impl Simulation {
    fn new(crons: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let write = |(cron, name): (&&str, &str)| {
            let file = Utf8Path::from_path(folder.path()).unwrap().join(name);
            std::fs::write(&file, pipeline(cron)).unwrap();
            file
        };
        let files = crons.iter().zip(["a.toml", "b.toml"]).map(write).collect();
        let now = Timestamp::UNIX_EPOCH;
        Self { folder, files, now, stop: now, run_hours: 0, exit: 0, starts: Vec::new(), edit: None }
    }

    fn jobs(&self) -> Vec<Job> {
        self.files
            .iter()
            .map(|file| Job::load(file, Utf8Path::from_path(self.folder.path()).unwrap()).unwrap())
            .collect()
    }

    /// Starts a new scheduler and stops it again, both at times in Berlin in 2027. Gives when runs began.
    fn up(&mut self, from: &str, to: &str) -> Vec<String> {
        let moment = |text| format!("2027-{text}[Europe/Berlin]").parse::<jiff::ZonedDateTime>().unwrap().timestamp();
        (self.now, self.stop) = (moment(from), moment(to));
        serve(&mut self.jobs(), self);
        std::mem::take(&mut self.starts)
    }
}

#[test]
fn a_time_that_the_clocks_jump_over_runs_right_after_the_jump() {
    let starts = Simulation::new(&["30 2 * * *"]).up("03-27T00:00", "03-29T12:00");
    assert_eq!(starts, ["27 02:30 CET", "28 03:00 CEST", "29 02:30 CEST"]);
}

#[test]
fn a_time_that_comes_twice_runs_once() {
    let starts = Simulation::new(&["30 2,14 * * *"]).up("10-31T00:00", "11-01T12:00");
    assert_eq!(starts, ["31 02:30 CEST", "31 14:30 CET", "01 02:30 CET"]);
}

#[test]
fn a_run_that_ends_in_the_repeated_hour_is_not_repeated() {
    let mut simulation = Simulation { run_hours: 1, ..Simulation::new(&["15 2 * * *"]) };
    assert_eq!(simulation.up("10-31T00:00", "10-31T02:50+02:00"), ["31 02:15 CEST"]);
    assert_eq!(simulation.up("10-31T02:05+01:00", "10-31T12:00"), ["31 02:05 CET"]);
    let mut simulation = Simulation::new(&["15 2 * * *"]);
    assert_eq!(simulation.up("10-31T02:05+01:00", "10-31T12:00"), [""; 0]);
}

#[test]
fn an_hourly_schedule_keeps_its_pace_across_a_change() {
    let starts = Simulation::new(&["0 * * * *"]).up("10-31T01:30", "10-31T03:30");
    assert_eq!(starts, ["31 02:00 CEST", "31 02:00 CET", "31 03:00 CET"]);
}

#[test]
fn nights_missed_while_down_make_one_run_on_return() {
    let mut simulation = Simulation::new(&["0 2 * * *"]);
    assert_eq!(simulation.up("01-01T12:00", "01-01T13:00"), [""; 0]);
    assert_eq!(simulation.up("01-05T09:00", "01-06T09:00"), ["05 09:00 CET", "06 02:00 CET"]);
    assert_eq!(simulation.up("01-06T09:01", "01-06T10:00"), [""; 0]);
}

#[test]
fn an_overrun_skips_the_time_that_it_covered() {
    let mut simulation = Simulation { run_hours: 30, ..Simulation::new(&["0 2 * * *"]) };
    assert_eq!(simulation.up("01-01T00:00", "01-04T12:00"), ["01 02:00 CET", "03 02:00 CET"]);
}

#[test]
fn a_restart_in_the_middle_of_a_run_runs_it_again_once() {
    let mut simulation = Simulation { run_hours: 3, ..Simulation::new(&["0 2 * * *"]) };
    assert_eq!(simulation.up("01-01T00:00", "01-01T03:00"), ["01 02:00 CET"]);
    assert_eq!(simulation.up("01-01T03:05", "01-02T12:00"), ["01 03:05 CET", "02 02:00 CET"]);
}

#[test]
fn files_that_are_due_together_take_turns() {
    let mut simulation = Simulation { run_hours: 3, ..Simulation::new(&["0 3 * * *", "0 2 * * *"]) };
    assert_eq!(simulation.up("01-01T00:00", "01-01T12:00"), ["b 01 02:00 CET", "a 01 05:00 CET"]);
}

#[test]
fn a_failed_night_and_a_broken_file_do_not_stop_the_next() {
    let mut simulation = Simulation { exit: 1, edit: Some("[oops".into()), ..Simulation::new(&["0 2 * * *"]) };
    assert_eq!(simulation.up("01-01T00:00", "01-02T12:00"), ["01 02:00 CET", "02 02:00 CET"]);
}

#[test]
fn an_edited_schedule_holds_from_then_on_and_owes_nothing() {
    let mut simulation =
        Simulation { run_hours: 3, edit: Some(pipeline("0 4 * * *")), ..Simulation::new(&["0 2 * * *"]) };
    assert_eq!(simulation.up("01-01T00:00", "01-02T12:00"), ["01 02:00 CET", "02 04:00 CET"]);
}

#[test]
fn a_run_waits_for_another_schedulers() {
    let mut simulation = Simulation::new(&["0 2 * * *"]);
    let held = simulation.jobs()[0].try_lock().unwrap().unwrap();
    assert_eq!(simulation.up("01-01T01:00", "01-01T02:10"), [""; 0]);
    held.unlock().unwrap();
    assert_eq!(simulation.up("01-01T02:10", "01-01T03:00"), ["01 02:10 CET"]);
}
