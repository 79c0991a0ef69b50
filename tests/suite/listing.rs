//! What a listing costs.

use leasehold::Format;

use crate::support::*;

#[test]
fn other_keys_cost_one_plain_read_and_every_kind_of_lock_is_found_among_them() -> Result<()> {
    const OTHERS: u64 = 5000;
    let server = Server::start();
    let fill = "for n = 1, ARGV[1] do redis.call('SET', 'cached:' .. n, n, 'EX', 600) end";
    server.query::<()>(&["EVAL", fill, "0", &OTHERS.to_string()]);
    server.query::<()>(&["HSET", "hash", "a", "b"]);
    server.query::<()>(&["ZADD", "zset", "1", "b"]);
    server.query::<()>(&["RPUSH", "list", "b"]);
    let client = direct(&server);
    let formats = [
        Format::Plain,
        Format::QuotedOwnerJson,
        Format::Redisson,
        Format::Timestamp,
    ];
    let _held = formats.map(|it| client.mutex(it.to_string()).format(it).lock().unwrap());
    let _shared = (
        client.rw_lock("r").read()?,
        client.semaphore("s", 2).acquire()?,
    );

    server.query::<()>(&["CONFIG", "RESETSTAT"]);
    assert_eq!(client.list("")?.len(), 6);
    let stats: fixture::redis::InfoDict = server.query(&["INFO", "stats"]);
    assert!(stats.get::<u64>("total_commands_processed").unwrap() < OTHERS + 500);
    Ok(())
}
