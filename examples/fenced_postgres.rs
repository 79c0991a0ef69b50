//! Adds 1 to a PostgreSQL row 500 times, while some holders are paused past their lease. Only a fence
//! on reads as well as writes ends at 500. It replaces the table `example_accounts`.
//!
//! `REDIS_URL=redis://127.0.0.1/ DATABASE_URL=postgres://… cargo run --example fenced_postgres`

use std::time::Duration;
use std::{env, thread};

use leasehold::{Client, Lease, Mutex};
use postgres::NoTls;
use postgres::error::SqlState;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const INCREMENTS: i64 = 500;
const PAUSES: i64 = 5;

/// Both statements take the row's id and the fencing token. The write also takes the new balance.
struct Recipe {
    name: &'static str,
    read: &'static str,
    write: &'static str,
}

/// The read claims the row. From then on, no earlier holder can read or write it.
const FENCED: Recipe = Recipe {
    name: "a fence on reads and writes",
    read: "UPDATE example_accounts SET fence = $2 WHERE id = $1 AND fence <= $2 RETURNING balance",
    write: "UPDATE example_accounts SET balance = $3 WHERE id = $1 AND fence = $2",
};

/// Wrong: a stale write is accepted between the next holder's read and write, and is then overwritten.
const WRITES_ONLY: Recipe = Recipe {
    name: "a fence on writes alone",
    read: "SELECT balance, $2::bigint FROM example_accounts WHERE id = $1",
    write: "UPDATE example_accounts SET balance = $3, fence = $2 WHERE id = $1 AND fence <= $2",
};

const UNFENCED: Recipe = Recipe {
    name: "no fence",
    read: WRITES_ONLY.read,
    write: "UPDATE example_accounts SET balance = $3, fence = $2 WHERE id = $1",
};

/// One holder's connection to one row.
struct Account {
    db: postgres::Client,
    id: i32,
    recipe: &'static Recipe,
    in_transaction: bool,
}

impl Account {
    fn connect(id: i32, recipe: &'static Recipe, in_transaction: bool) -> Result<Self> {
        let mut db = postgres::Client::connect(&env::var("DATABASE_URL")?, NoTls)?;
        // Without this, a holder that is paused in a transaction keeps its row lock, and so stalls
        // the next holder for as long as the pause lasts. Make it about as long as the lease.
        // The flawed recipes lock no row while they are paused.
        if recipe.name == FENCED.name {
            db.batch_execute("SET idle_in_transaction_session_timeout = '1s'")?;
        }
        Ok(Self {
            db,
            id,
            recipe,
            in_transaction,
        })
    }

    fn another_connection(&self) -> Result<Self> {
        Self::connect(self.id, self.recipe, self.in_transaction)
    }

    /// `None` if a later holder has been here.
    fn read(&mut self, lease: &Lease) -> Result<Option<i64>> {
        if self.in_transaction {
            self.db.batch_execute("BEGIN")?;
        }
        let token = lease.fencing_token() as i64; // Tokens are below 2^53.
        let row = self.db.query_opt(self.recipe.read, &[&self.id, &token])?;
        Ok(row.map(|row| row.get("balance")))
    }

    /// False if it was refused. Nothing has then changed, and the caller must take the lock again.
    fn write(&mut self, lease: &Lease, balance: i64) -> Result<bool> {
        let token = lease.fencing_token() as i64;
        let rows = match (self.db).execute(self.recipe.write, &[&self.id, &token, &balance]) {
            Err(error) if self.in_transaction && is_disconnected(&error) => {
                *self = self.another_connection()?;
                return Ok(false);
            }
            rows => rows?,
        };
        if self.in_transaction {
            self.db.batch_execute("COMMIT")?;
        }
        Ok(rows == 1)
    }

    fn increment(&mut self, lock: &Mutex) -> Result<()> {
        loop {
            let lease = lock.acquire_as("worker")?;
            let balance = self.read(&lease)?.ok_or("refused a read")?;
            if self.write(&lease, balance + 1)? {
                return Ok(());
            }
        }
    }
}

/// Whether the connection has ended, which rolls its transaction back.
fn is_disconnected(error: &postgres::Error) -> bool {
    (error.code()).is_none_or(|code| *code == SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT)
}

/// Two increments. The first holder is paused between its read and its write, until the second has read.
fn increment_twice(lock: &Mutex, slow: &mut Account, next: &mut Account) -> Result<()> {
    // A paused process cannot renew its lease, and a fixed lease is not renewed either.
    let unrenewed = lock.clone().fixed_lease(Duration::from_millis(750));
    let stale = unrenewed.acquire_as("slow")?;
    let stale_balance = slow.read(&stale)?.ok_or("refused a read")?;

    let lease = lock.acquire_as("next")?;
    let balance = next.read(&lease)?.ok_or("refused a read")?;

    let written = [
        slow.write(&stale, stale_balance + 1)?,
        next.write(&lease, balance + 1)?,
    ];
    drop(lease);
    let mut refused = written.into_iter().filter(|is_written| !is_written);
    refused.try_for_each(|_| slow.increment(lock))
}

fn count(client: &Client, mut account: Account) -> Result<i64> {
    let (id, mut other) = (account.id, account.another_connection()?);
    let lock = client.mutex(format!("example:account:{id}"));
    (account.db).execute("INSERT INTO example_accounts (id) VALUES ($1)", &[&id])?;
    for _ in 0..PAUSES {
        increment_twice(&lock, &mut account, &mut other)?;
        (2..INCREMENTS / PAUSES).try_for_each(|_| account.increment(&lock))?;
    }
    let balance = "SELECT balance FROM example_accounts WHERE id = $1";
    Ok(account.db.query_one(balance, &[&id])?.get(0))
}

fn main() -> Result<()> {
    let client = &Client::connect(env::var("REDIS_URL").expect("set REDIS_URL"))?;
    let url = env::var("DATABASE_URL").expect("set DATABASE_URL");
    postgres::Client::connect(&url, NoTls)?.batch_execute(
        "DROP TABLE IF EXISTS example_accounts;
         CREATE TABLE example_accounts (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);
         ALTER TABLE example_accounts ADD COLUMN fence bigint NOT NULL DEFAULT 0",
    )?;

    let recipes = [&UNFENCED, &WRITES_ONLY, &FENCED].into_iter();
    let cases = recipes.flat_map(|recipe| [(recipe, false), (recipe, true)]);
    thread::scope(|scope| {
        let start = |(id, (recipe, in_transaction))| {
            let run = move || count(client, Account::connect(id, recipe, in_transaction)?);
            (recipe, in_transaction, scope.spawn(run))
        };
        for (recipe, in_transaction, run) in Vec::from_iter((1..).zip(cases).map(start)) {
            let total = run.join().expect("it should not panic")?;
            let place = if in_transaction { "inside" } else { "outside" };
            println!("{total} with {}, {place} a transaction", recipe.name);
            assert_eq!(total == INCREMENTS, recipe.name == FENCED.name);
        }
        Ok(())
    })
}
