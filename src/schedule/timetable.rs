//! When a schedule fires, and by when each of its runs must end.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};

use crate::pipeline::Schedule;

/// The field of `[schedule]` that is wrong, and why.
pub type Mistake = (&'static str, String);

pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
    deadline: Option<Deadline>,
}

enum Deadline {
    TimeOfDay(civil::Time),
    After(SignedDuration),
}

impl Timetable {
    pub fn new(schedule: &Schedule) -> Result<Self, Mistake> {
        // With this rule `0 2,14 * * *` runs twice on the days that the clocks change, as `0 2 * * *` runs once.
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(&schedule.cron).map_err(|error| {
            (
                "cron",
                format!(
                    "{:?} is not `[second] minute hour day month weekday`, such as \"0 2 * * *\": {error}",
                    schedule.cron
                ),
            )
        })?;
        let zone = match &schedule.timezone {
            Some(name) => TimeZone::get(name).map_err(|_| {
                ("timezone", format!("{name:?} is not a time zone such as \"Europe/Berlin\" or \"UTC\""))
            })?,
            None => TimeZone::system(),
        };
        let timetable = Self { cron, zone, deadline: schedule.deadline.as_deref().map(Deadline::parse).transpose()? };
        timetable.next_after(Timestamp::UNIX_EPOCH).ok_or(("cron", format!("{:?} never comes", schedule.cron)))?;
        Ok(timetable)
    }

    pub fn next_after(&self, moment: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(moment.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        Some(self.cron.find_next_occurrence(&whole_second, false).ok()?.timestamp())
    }

    /// A run that starts only after its time of day has passed gets as long as a punctual one.
    pub fn deadline(&self, due: Timestamp, start: Timestamp) -> Option<Timestamp> {
        let window = match self.deadline.as_ref()? {
            Deadline::After(window) => *window,
            Deadline::TimeOfDay(time) => {
                let due = self.latest_between(due, start);
                let day = due.to_zoned_datetime(self.zone.clone()).date();
                let on = |day: civil::Date| self.zone.to_timestamp(day.to_datetime(*time)).ok();
                let end = on(day).filter(|end| *end > due).or_else(|| on(day.tomorrow().ok()?))?;
                if end > start {
                    return Some(end);
                }
                end.duration_since(due)
            }
        };
        start.checked_add(window).ok()
    }

    /// After days of downtime, the run stands for the last time that was missed.
    fn latest_between(&self, due: Timestamp, now: Timestamp) -> Timestamp {
        let latest = self.cron.find_previous_occurrence(&now.to_zoned_datetime(self.zone.clone()), true);
        latest.map_or(due, |latest| latest.timestamp().max(due))
    }

    /// Equal while the times are.
    pub fn identity(&self) -> String {
        format!("{} {}", self.cron.as_str(), self.zone.iana_name().unwrap_or("local"))
    }

    pub fn show(&self, moment: Timestamp) -> String {
        moment.to_zoned_datetime(self.zone.clone()).strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
    }
}

impl Deadline {
    fn parse(text: &str) -> Result<Self, Mistake> {
        let parsed = if text.contains(':') {
            format!("{text:0>5}").parse().ok().map(Self::TimeOfDay)
        } else {
            let window = crate::units::parse_duration(text).ok().and_then(|window| window.try_into().ok());
            window.filter(SignedDuration::is_positive).map(Self::After)
        };
        parsed.ok_or_else(|| {
            ("deadline", format!("{text:?} is neither a time of day such as \"07:30\" nor a duration such as \"6h\""))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timetable(cron: &str, deadline: &str) -> Result<Timetable, Mistake> {
        let timezone = Some("America/New_York".into());
        Timetable::new(&Schedule { cron: cron.into(), timezone, deadline: Some(deadline.into()), notify: None })
    }

    #[test]
    fn a_deadline_is_a_time_on_the_clock_or_a_length() {
        let end = |deadline, due: &str, start: &str| {
            let timetable = timetable("0 22 * * *", deadline).unwrap();
            timetable.show(timetable.deadline(due.parse().unwrap(), start.parse().unwrap()).unwrap())
        };
        // The clocks go forward in this night.
        let due = "2027-03-13T22:00-05";
        assert_eq!(end("7:30", due, due), "Sun 2027-03-14 07:30:00 EDT");
        assert_eq!(end("6h", due, due), "Sun 2027-03-14 05:00:00 EDT");
        assert_eq!(end("07:30", due, "2027-03-17T06:00-04"), "Wed 2027-03-17 07:30:00 EDT");
        assert_eq!(end("07:30", due, "2027-03-17T10:00-04"), "Wed 2027-03-17 19:30:00 EDT");
    }

    #[test]
    fn mistakes_name_their_field() {
        let field = |cron, deadline| timetable(cron, deadline).err().map(|(field, _)| field);
        assert_eq!([field("0 2 * *", "6h"), field("0 25 * * *", "6h"), field("0 2 30 2 *", "6h")], [Some("cron"); 3]);
        assert_eq!([field("@daily", "25:00"), field("@daily", "dawn"), field("@daily", "0s")], [Some("deadline"); 3]);
        assert_eq!(field("*/5 * * * * *", "90m"), None);
    }
}
