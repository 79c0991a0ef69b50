use leasehold::{Result, locked};

#[locked(timeout = "3s")]
fn unknown(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(wait = "1s", wait = "2s")]
fn twice(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(key)]
fn no_value(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(read = true)]
fn needless_value(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(lease = "1s", fixed_lease = "1s")]
fn two_leases(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(key = "a", prefix = "b")]
fn two_names(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(read, permits = 2)]
fn two_kinds(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(many = 2)]
fn many_of_nothing(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(retries = 2)]
fn retries_of_nothing(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(busy = "later")]
fn never_busy(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(on_lost = "panic")]
fn bad_choice(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(wait = 3000)]
fn no_unit(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(wait = "3000")]
fn no_unit_in_text(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(lease = "soon")]
fn no_duration(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(lease = "0s")]
fn zero_lease(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(key = "order:{id}")]
fn unknown_argument(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(key = "order:{_order")]
fn open_brace(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(key = "")]
fn empty(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(keys = _order)]
fn no_list(_order: u8) -> Result<()> {
    Ok(())
}

#[locked(cron = "0 3 * * *")]
fn cron_with_no_zone() -> leasehold::Result<Option<()>> {
    Ok(None)
}

#[locked(cron = "0 3 * * *", zone = "UTC", once_per = "1h")]
fn two_calendars() -> leasehold::Result<Option<()>> {
    Ok(None)
}

#[locked(start_within = "1m")]
fn start_within_with_no_period() -> leasehold::Result<()> {
    Ok(())
}

fn main() {}

#[locked(once_per = "1h", wait = "3s")]
fn scheduled_and_waiting() -> leasehold::Result<Option<()>> {
    Ok(None)
}

#[locked(period = period)]
fn period_with_no_length() -> leasehold::Result<()> {
    Ok(())
}
