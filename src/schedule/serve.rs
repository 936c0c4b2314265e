//! The scheduler's loop. It sees time and processes only through `World`, so tests can play weeks in a moment.

use std::fs::File;

use jiff::{SignedDuration, Timestamp};

use super::job::Job;

/// The longest sleep. It bounds how late an edit, a suspend or a stepped clock is noticed.
const GLANCE: SignedDuration = SignedDuration::from_secs(10);
const LOCK_RETRY: SignedDuration = SignedDuration::from_secs(1);

/// The scheduler was told to stop, by this signal.
pub struct Stopped(pub i32);

pub trait World {
    fn now(&self) -> Timestamp;

    fn say(&self, job: &Job, message: impl std::fmt::Display) {
        job.say(message);
    }

    /// May return early.
    fn sleep_until(&mut self, moment: Timestamp) -> Result<(), Stopped>;

    /// Runs the pipeline to its end, notifies if need be, and gives the exit code.
    fn run(&mut self, job: &Job, deadline: Option<Timestamp>, lock: Option<&File>) -> Result<u8, Stopped>;
}

pub fn serve(jobs: &mut [Job], world: &mut impl World) -> Stopped {
    jobs.iter_mut().for_each(|job| announce(job, world));
    loop {
        if let Err(stopped) = step(jobs, world) {
            return stopped;
        }
    }
}

fn step(jobs: &mut [Job], world: &mut impl World) -> Result<(), Stopped> {
    let now = world.now();
    for job in jobs.iter_mut().filter(|job| job.was_edited()) {
        job.reread();
        announce(job, world);
    }
    let mut queue: Vec<_> = jobs.iter_mut().filter_map(|job| Some((job.due(now)?, job))).collect();
    queue.sort_by_key(|(due, _)| *due);
    let mut wake = now + GLANCE;
    for (due, job) in queue {
        if due > now {
            wake = wake.min(due);
        } else if run_due(job, world)? {
            return Ok(());
        } else {
            wake = wake.min(now + LOCK_RETRY);
        }
    }
    world.sleep_until(wake)
}

/// False when another scheduler's run of this pipeline is under way.
fn run_due(job: &mut Job, world: &mut impl World) -> Result<bool, Stopped> {
    // Results that cannot be written fail the run below, which is what tells the user.
    let lock = match job.try_lock() {
        Ok(None) => return Ok(false),
        other => other.ok().flatten(),
    };
    job.reread();
    let start = world.now();
    // The last holder of the lock, or an edit of a base file, may have settled this time.
    if let Some(due) = job.due(start).filter(|due| *due <= start) {
        let deadline = job.timetable.as_ref().and_then(|timetable| timetable.deadline(due, start));
        // Nothing is recorded until the run ends, so a stop or a crash leaves it owed.
        world.run(job, deadline, lock.as_ref())?;
        let end = world.now();
        if job.timetable.as_ref().and_then(|timetable| timetable.next_after(start)).is_some_and(|next| next <= end) {
            world.say(job, "this run outlasted its next time, which is skipped");
        }
        job.serve_until(end.max(start));
    }
    announce(job, world);
    Ok(true)
}

fn announce(job: &mut Job, world: &impl World) {
    let now = world.now();
    if let Some(problem) = &job.broken {
        world.say(job, format!("its last schedule holds, but the file has a mistake:\n{problem}"));
    }
    match job.due(now).zip(job.timetable.as_ref()) {
        Some((due, timetable)) if due <= now => {
            world.say(job, format!("the run of {} is still owed", timetable.show(due)))
        }
        Some((due, timetable)) => world.say(job, format!("next run at {}", timetable.show(due))),
        None => world.say(job, "nothing is scheduled"),
    }
}

#[cfg(test)]
#[path = "serve_tests.rs"]
mod tests;
