//! Respelling a crontab's five fields, or Spring's six, so that `croner` reads them as they would.

use croner::parser::{CronParser, FixedTimeRule};
use croner::{Cron, CronComponent};

use crate::base::error::shorten;

/// Each field's name, and its least and greatest values.
const FIELDS: [(&str, u16, u16); 6] = [
    ("second", 0, 59),
    ("minute", 0, 59),
    ("hour", 0, 23),
    ("day-of-month", 1, 31),
    ("month", 1, 12),
    ("day-of-week", 0, 7),
];
const DAY: usize = 3;
const WEEKDAY: usize = 5;

#[derive(Debug)]
pub(super) struct Times {
    /// For an `L-n`, this matches each day that is `n` before the last in a month of any length.
    pub(super) candidates: Cron,
    /// The `n` of each `L-n`, which `croner` lacks.
    pub(super) before_last: Vec<u16>,
    /// The days that the rest of the day-of-month field matches, if there is an `L-n`.
    pub(super) other_days: Option<Cron>,
}

/// Reads an expression in capitals. An error says why it was refused.
pub(super) fn read(expression: &str) -> Result<Times, String> {
    let mut fields = Vec::from_iter(expression.split(' '));
    let is_spring = fields.len() == 6;
    match fields[..] {
        [nickname] if nickname.starts_with('@') => {
            let known: Cron = nickname.parse().map_err(
                |_| "the nicknames are @hourly, @daily, @midnight, @weekly, @monthly and @yearly",
            )?;
            return read(known.as_str());
        }
        [_, _, _, _, _] => fields.insert(0, "0"),
        [_, _, _, _, _, _] => {}
        [.., weekdays, _] if fields.len() == 7 => {
            return Err(format!(
                "seven fields are Quartz's, whose weekdays count from Sunday = 1; drop the year \
                 field and name the days, as in {:?}",
                format!("{} {}", fields[..5].join(" "), name_quartz_days(weekdays))
            ));
        }
        _ => return Err("it needs five fields as in a crontab, or six as in Spring".into()),
    }
    let (mut spelled, mut before_last) = (Vec::new(), Vec::new());
    for (index, field) in fields.iter().enumerate() {
        let mut items = Vec::new();
        for item in field.split(',') {
            let offset = item.strip_prefix("L-").and_then(|it| it.parse().ok());
            match offset.filter(|_| is_spring && index == DAY) {
                Some(offset @ 1..28) => before_last.push(offset),
                Some(_) => return Err("in its day-of-month field, L-n goes from 1 to 27".into()),
                None => items.push(respell(index, item, is_spring).map_err(|why| {
                    let (name, item) = (FIELDS[index].0, shorten(item, 40));
                    format!("{item:?} in its {name} field {why}")
                })?),
            }
        }
        spelled.push(items);
    }
    let other_days = (!before_last.is_empty()).then(|| alone(DAY, &spelled[DAY].join(",")).ok());
    spelled[DAY].extend(before_last.iter().map(|n| format!("{}-{}", 28 - n, 31 - n)));

    let is_open = |field: &&str| field.starts_with(['*', '?']);
    let is_open_step = |field: &&str| field.contains('/') && !field.contains('-');
    let follows_clock = |field| is_open(field) || (is_spring && is_open_step(field));
    let parser = CronParser::builder()
        .dom_and_dow(is_spring || is_open(&fields[DAY]) || is_open(&fields[WEEKDAY]))
        .fixed_time_rule(match fields[..DAY].iter().any(follows_clock) {
            true => FixedTimeRule::NoWildcard,
            false => FixedTimeRule::All,
        });
    let text = Vec::from_iter(spelled.iter().map(|items| items.join(","))).join(" ");
    let mut candidates = (parser.build().parse(&text)).map_err(|why| why.to_string())?;
    // This makes `NoWildcard` follow the clock, whatever the respelling has left of a step.
    candidates.pattern.seconds.from_wildcard = true;
    Ok(Times {
        candidates,
        before_last,
        other_days: other_days.flatten(),
    })
}

/// One entry of a field's list, in a spelling that `croner` has accepted.
fn respell(index: usize, item: &str, is_spring: bool) -> Result<String, String> {
    let (_, least, greatest) = FIELDS[index];
    let (range, step) = item.split_at(item.find('/').unwrap_or(item.len()));
    let count = u64::from(greatest - least) + u64::from(index != WEEKDAY);
    if (step.get(1..).and_then(|it| it.parse::<u64>().ok())).is_some_and(|step| step > count) {
        return Err(format!(
            "steps past the field's {count} values; for a fixed interval use `every` or --once-per"
        ));
    }
    let value = |text| match component(&alone(index, text).ok()?, index).values()[..] {
        [value] => Some(value),
        _ => None,
    };
    let bounds = range.split_once('-');
    let spelled = match (
        value(range),
        bounds.map(|(low, high)| (value(low), value(high))),
    ) {
        _ if range == "*" && index == WEEKDAY && is_spring => format!("1-7{step}"),
        (Some(0), _) if index == WEEKDAY && range != "0" && !step.is_empty() => {
            return Err(format!("could mean Sunday alone; write SUN or 0-6{step}"));
        }
        (Some(low), _) if !step.is_empty() => match format!("{low}-{greatest}{step}") {
            clear if is_spring => clear,
            clear => return Err(format!("is not read alike by all crontabs; write {clear}")),
        },
        (_, Some((Some(0), Some(0)))) if index == WEEKDAY => match range {
            "0-0" | "0-7" | "SUN-7" => item.into(),
            _ => return Err("could mean Sunday or every day; write SUN or *".into()),
        },
        (_, Some((Some(low), Some(0)))) if index == WEEKDAY => format!("{low}-7{step}"),
        (_, Some((Some(low), Some(high)))) if low <= high => format!("{low}-{high}{step}"),
        (_, Some((Some(low), Some(high)))) if step.is_empty() => {
            format!("{low}-{greatest},{least}-{high}")
        }
        (_, Some((Some(_), Some(_)))) => {
            return Err("steps through a range that wraps; list the values".into());
        }
        _ => item.into(),
    };
    match alone(index, &spelled) {
        Ok(_) => Ok(spelled),
        Err(why) => Err(format!(
            "is not valid, where values go from {least} to {greatest}: {}",
            shorten(&why.to_string(), 200).escape_debug()
        )),
    }
}

/// An expression that has only this field, so that an error is this field's.
fn alone(index: usize, field: &str) -> Result<Cron, croner::errors::CronError> {
    let mut fields = ["*"; 6];
    // With nothing in its place, the other five would pass for a crontab's.
    fields[index] = if field.is_empty() { "," } else { field };
    fields.join(" ").parse()
}

fn component(Cron { pattern: it }: &Cron, index: usize) -> &CronComponent {
    let time = [&it.seconds, &it.minutes, &it.hours];
    [time, [&it.days, &it.months, &it.days_of_week]][index / 3][index % 3]
}

fn name_quartz_days(field: &str) -> String {
    const NAMES: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
    let mut named = String::new();
    for character in field.chars() {
        match character {
            '1'..='7' if !named.ends_with(['#', '/']) => named += NAMES[character as usize - 49],
            '*' if field.starts_with("*/") => named += "SUN-SAT",
            _ => named.push(character),
        }
    }
    named
}
