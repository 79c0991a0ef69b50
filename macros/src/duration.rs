//! Times as people type them. The command and `#[locked]` each have a copy of this file, and a test
//! keeps the two equal.

use std::time::Duration;

use humantime::parse_duration;

/// Drops the spaces and quotes that an environment file leaves around a value.
pub fn unquoted(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'".contains(c))
}

/// Reads a time that has units. An error says why the text was refused.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = unquoted(text);
    // In ISO 8601, as in PT1M, an M after the T is a minute, and one before it is a month.
    let (start, rest) = match text.strip_prefix(['P', 'p']) {
        Some(iso) => {
            let (date, time) = iso.split_once(['T', 't']).unwrap_or((iso, ""));
            (date.to_ascii_uppercase(), time.to_ascii_lowercase())
        }
        None => (text.to_owned(), String::new()),
    };
    let zero = if text.starts_with('.') { "0" } else { "" };
    let spelled_with = |capital_m: &str| -> String {
        let respell = |word: &str| match word.to_ascii_lowercase() {
            _ if word == "M" => capital_m.into(),
            long if matches!(&*long, "millisecond" | "milliseconds" | "msecs") => "ms".into(),
            word => word,
        };
        let words = words(&start).chain(words(&rest)).map(respell);
        format!("{zero}{}", words.collect::<String>())
    };
    let (minutes, months) = (spelled_with("min"), spelled_with("month"));
    match parse_duration(&minutes) {
        Ok(duration) if minutes == months => Ok(duration),
        Ok(_) => Err(format!(
            "M could mean minutes or months, so choose {minutes:?} or {months:?}"
        )),
        Err(_) if text.contains(',') => Err("a comma could mark decimals or thousands".into()),
        Err(_) if text.contains(':') => Err("a time like 1:30 could mean 1h30m or 1m30s".into()),
        Err(_) => Err("this is no duration".into()),
    }
}

/// Splits the text wherever letters start or end.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let letters = text.chars().next()?.is_alphabetic();
        let end = text.find(|c: char| c.is_alphabetic() != letters);
        let word;
        (word, text) = text.split_at(end.unwrap_or(text.len()));
        Some(word)
    })
}
