//! Python's `datetime` and `timedelta`, as far as `now()` and `to_datetime` lead to them.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};
use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

use crate::template::args::Args;
use crate::template::error::{Fault, Res};
use crate::template::evaluation::shown;
use crate::template::work;

const MICROS_PER_DAY: i128 = 86_400_000_000;

#[derive(Debug)]
pub struct DateTime {
    civil: civil::DateTime,
    offset: Option<Offset>,
}

#[derive(Debug)]
pub struct Delta(SignedDuration);

fn zone(utc: bool) -> TimeZone {
    if utc {
        TimeZone::UTC
    } else {
        TimeZone::system()
    }
}

pub fn now(utc: bool) -> Value {
    Value::from_object(DateTime {
        civil: zone(utc).to_datetime(Timestamp::now()),
        offset: None,
    })
}

/// `time` in the local zone.
pub fn local(time: std::time::SystemTime) -> Option<Value> {
    Some(Value::from_object(DateTime {
        civil: zone(false).to_datetime(Timestamp::try_from(time).ok()?),
        offset: None,
    }))
}

pub fn parse(text: &str, format: &str) -> Res {
    let read = || {
        let mut fields = BrokenDownTime::parse(format.replace(".%f", "%.f"), text).ok()?;
        if fields.to_date().is_err() {
            fields.set_year(fields.year().or(Some(1900))).ok()?;
            fields.set_month(fields.month().or(Some(1))).ok()?;
            fields.set_day(fields.day().or(Some(1))).ok()?;
        }
        Some(DateTime {
            civil: fields.to_datetime().ok()?,
            offset: fields.offset(),
        })
    };
    let unfit = || {
        Fault::failed(format!(
            "{} does not fit the format {}",
            shown(&text.into()),
            shown(&format.into())
        ))
    };
    read().map(Value::from_object).ok_or_else(unfit)
}

/// Formats a Unix time, or the present.
pub fn format_seconds(seconds: Option<f64>, utc: bool, format: &str) -> Res {
    let time = match seconds {
        Some(seconds) => Timestamp::from_second(seconds as i64),
        None => Ok(Timestamp::now()),
    };
    strftime(
        &time
            .map_err(|_| out_of_range())?
            .to_zoned_datetime(zone(utc)),
        format,
    )
}

pub fn format(value: &Value, format: &str) -> Res {
    let time = value
        .downcast_object_ref::<DateTime>()
        .ok_or_else(|| Fault::failed("a date is needed"))?;
    if time.offset.is_none() {
        let without_zone = format.replace("%z", "").replace("%Z", "");
        return strftime(&time.zoned()?, &without_zone);
    }
    strftime(&time.zoned()?, format)
}

fn strftime(time: &ZonedDateTime, format: &str) -> Res {
    work::charge(format.len().saturating_mul(4))?;
    let config = Config::new().custom(PosixCustom::new()).lenient(true);
    let text =
        BrokenDownTime::from(time).to_string_with_config(&config, format.replace("%f", "%6f"));
    text.map(Value::from)
        .map_err(|_| Fault::failed(format!("{} is not a time format", shown(&format.into()))))
}

fn out_of_range() -> Fault {
    Fault::failed("the date is out of range")
}

pub fn iso(value: &Value) -> Option<String> {
    Some(value.downcast_object_ref::<DateTime>()?.text("T"))
}

impl DateTime {
    fn zoned(&self) -> Res<ZonedDateTime> {
        self.civil
            .to_zoned_datetime(self.offset.map_or_else(TimeZone::system, TimeZone::fixed))
            .map_err(|_| out_of_range())
    }

    fn text(&self, separator: &str) -> String {
        let mut text = format!(
            "{}{separator}{}",
            self.civil.date(),
            self.civil.strftime("%H:%M:%S")
        );
        let micros = self.civil.subsec_nanosecond() / 1000;
        if micros > 0 {
            text.push_str(&format!(".{micros:06}"));
        }
        if let Some(minutes) = self.offset.map(|offset| offset.seconds() / 60) {
            let sign = if minutes < 0 { '-' } else { '+' };
            text.push_str(&format!(
                "{sign}{:02}:{:02}",
                minutes.abs() / 60,
                minutes.abs() % 60
            ));
        }
        text
    }

    fn since(&self, earlier: &Self) -> Option<SignedDuration> {
        let shift = match (self.offset, earlier.offset) {
            (Some(own), Some(other)) => own.duration_since(other),
            (None, None) => SignedDuration::ZERO,
            _ => return None,
        };
        self.civil.duration_since(earlier.civil).checked_sub(shift)
    }
}

pub fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (
        left.downcast_object_ref::<Delta>(),
        right.downcast_object_ref::<Delta>(),
    ) {
        (Some(a), Some(b)) => Some(a.0.cmp(&b.0)),
        _ => Some(
            left.downcast_object_ref::<DateTime>()?
                .since(right.downcast_object_ref()?)?
                .cmp(&SignedDuration::ZERO),
        ),
    }
}

pub fn arithmetic(operator: &str, left: &Value, right: &Value) -> Option<Res> {
    let time = left.downcast_object_ref::<DateTime>();
    let shift = match (operator, right.downcast_object_ref::<Delta>()) {
        ("-", None) => {
            return Some(Ok(Value::from_object(Delta(
                time?.since(right.downcast_object_ref()?)?,
            ))));
        }
        ("-", Some(delta)) => delta.0.checked_neg()?,
        ("+", Some(delta)) => delta.0,
        _ => return None,
    };
    let moved = match time {
        Some(time) => time
            .civil
            .checked_add(shift)
            .ok()
            .map(|civil| Value::from_object(DateTime { civil, ..*time })),
        None => left
            .downcast_object_ref::<Delta>()?
            .0
            .checked_add(shift)
            .map(|sum| Value::from_object(Delta(sum))),
    };
    Some(moved.ok_or_else(out_of_range))
}

pub fn method(value: &Value, name: &str, args: Args) -> Res<Option<Value>> {
    if let (Some(delta), "total_seconds") = (value.downcast_object_ref::<Delta>(), name) {
        return args
            .none()
            .map(|()| Some((delta.0.as_micros() as f64 / 1e6).into()));
    }
    let Some(time) = value.downcast_object_ref::<DateTime>() else {
        return Ok(None);
    };
    let result = match name {
        "strftime" => return format(value, args.bind(["format"])?[0].str()?).map(Some),
        "isoformat" => return Ok(Some(time.text(args.bind(["sep"])?[0].str_or("T")?).into())),
        "timestamp" => (time.zoned()?.timestamp().as_microsecond() as f64 / 1e6).into(),
        "weekday" => time.civil.weekday().to_monday_zero_offset().into(),
        "isoweekday" => time.civil.weekday().to_monday_one_offset().into(),
        "date" => time.civil.date().to_string().into(),
        "time" => time.civil.time().to_string().into(),
        _ => return Ok(None),
    };
    args.none().map(|()| Some(result))
}

impl Object for DateTime {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "year" => self.civil.year().into(),
            "month" => self.civil.month().into(),
            "day" => self.civil.day().into(),
            "hour" => self.civil.hour().into(),
            "minute" => self.civil.minute().into(),
            "second" => self.civil.second().into(),
            "microsecond" => (self.civil.subsec_nanosecond() / 1000).into(),
            _ => return None,
        })
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(" "))
    }
}

impl Delta {
    /// Days, seconds and microseconds. Only the days can be negative.
    fn parts(&self) -> [i128; 3] {
        let rest = self.0.as_micros().rem_euclid(MICROS_PER_DAY);
        [
            self.0.as_micros().div_euclid(MICROS_PER_DAY),
            rest / 1_000_000,
            rest % 1_000_000,
        ]
    }
}

impl Object for Delta {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let mut parts = ["days", "seconds", "microseconds"]
            .into_iter()
            .zip(self.parts());
        parts
            .find(|(name, _)| key.as_str() == Some(name))
            .map(|(_, part)| super::int(part))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [days, seconds, micros] = self.parts();
        if days != 0 {
            write!(f, "{days} day{}, ", if days.abs() == 1 { "" } else { "s" })?;
        }
        write!(
            f,
            "{}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )?;
        if micros > 0 {
            write!(f, ".{micros:06}")
        } else {
            Ok(())
        }
    }
}
