use std::time::Duration;

use leasehold::{Client, Result, locked};

macro_rules! lease {
    ($text:literal) => {{
        #[locked(client = client, key = "a", lease = $text, wait = "PT0S", guard = guard)]
        fn lease(client: &Client) -> Result<Duration> {
            Ok(guard.remaining())
        }
        lease(&Client::in_memory())?
    }};
}

fn main() -> Result<()> {
    let hours = |lease: Duration| (lease.as_secs_f64() / 3600.0).round() as u32;
    assert!((720..=731).contains(&hours(lease!("1month"))));
    for lease in [lease!("2H"), lease!("PT120M"), lease!("'7200S'")] {
        assert_eq!(hours(lease), 2);
    }
    Ok(())
}
