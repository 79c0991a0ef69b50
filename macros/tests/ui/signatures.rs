use leasehold::{Result, locked};

#[locked]
async fn asynchronous() -> Result<()> {
    Ok(())
}

#[locked]
const fn constant() -> Result<()> {
    Ok(())
}

#[locked]
fn nothing() {}

#[locked]
fn optional() -> Option<u8> {
    None
}

#[locked]
struct NoFunction;

fn main() {}
