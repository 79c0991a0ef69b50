use leasehold::{Result, locked};

struct Order {
    id: u8,
}

#[locked(key = "order:{order.number}")]
fn unknown_field(order: Order) -> Result<u8> {
    Ok(order.id)
}

fn main() {}
