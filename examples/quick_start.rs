//! Takes a lock: `REDIS_URL=redis://127.0.0.1/ cargo run --example quick_start`

fn main() -> leasehold::Result<()> {
    let url = std::env::var("REDIS_URL").expect("set REDIS_URL");
    let client = leasehold::Client::connect(url)?;
    let lock = client.mutex("example:orders:42");

    let guard = lock.lock()?;
    println!("locked, with fencing token {}", guard.fencing_token());
    assert!(lock.is_locked()?);

    drop(guard);
    assert!(!lock.is_held_by_current_thread());
    Ok(())
}
