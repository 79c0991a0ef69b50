//! Reading the value of a flag that takes a time.

use std::time::Duration;

use crate::duration;

/// A bare number is seconds, as flock takes it.
pub fn time(text: &str) -> Result<Duration, String> {
    let parsed = match duration::unquoted(text).parse() {
        Ok(seconds) => {
            Duration::try_from_secs_f64(seconds).map_err(|_| "this is out of range".into())
        }
        Err(_) => duration::parse(text),
    };
    parsed.map_err(|why| format!("{why}; write a time such as 30s, 1m30s, 500ms or 2.5"))
}
