use leasehold::{Result, locked};

#[locked(lease = "1M")]
pub fn month() -> Result<()> {
    Ok(())
}

#[locked(wait = "1:30")]
pub fn clock() -> Result<()> {
    Ok(())
}

#[locked(wait = "1,5s")]
pub fn comma() -> Result<()> {
    Ok(())
}

#[locked(wait = "1H30M")]
pub fn capitals() -> Result<()> {
    Ok(())
}

fn main() {}
