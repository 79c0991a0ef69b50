//! The kinds of function that it goes on.

use std::fmt::Display;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use leasehold::locked;

use super::{AppError, held, in_memory};
use crate::support::process::alone;
use crate::support::*;

#[test]
fn it_excludes_threads_of_several_clients_on_a_real_server() {
    #[locked(client = client, key = "count")]
    fn increment(client: &Client, count: &AtomicU32) -> Result<()> {
        let before = count.load(SeqCst);
        std::thread::yield_now();
        count.store(before + 1, SeqCst);
        Ok(())
    }
    let (server, count) = (Server::start(), AtomicU32::new(0));
    let clients = [direct(&server), direct(&server)];
    in_parallel(8, |index| {
        (0..50).for_each(|_| increment(&clients[index % 2], &count).unwrap());
    });
    assert_eq!(count.into_inner(), 400);
    assert_eq!(lock_keys(&server), [""; 0]);
}

#[test]
fn early_return_and_question_mark_release_and_keep_the_functions_own_error() -> Result<()> {
    #[locked(key = "a")]
    fn check(amount: i32) -> Result<i32, AppError> {
        if amount == 0 {
            return Ok(-1);
        }
        u8::try_from(amount).map_err(|_| AppError::Declined("too much"))?;
        Ok(amount)
    }
    in_memory(|_| {
        assert!(matches!((check(0), check(7)), (Ok(-1), Ok(7))));
        assert!(matches!(check(999), Err(AppError::Declined("too much"))));
        Ok(())
    })
}

#[test]
fn recursion_re_enters() -> Result<()> {
    #[locked(guard = guard)]
    fn depth(left: u32) -> Result<usize> {
        match left {
            0 => Ok(guard.hold_count()),
            _ => depth(left - 1),
        }
    }
    in_memory(|_| depth(3).map(|count| assert_eq!(count, 4)))
}

#[test]
fn a_panic_releases() -> Result<()> {
    #[locked]
    fn explode() -> Result<()> {
        std::panic::resume_unwind(Box::new(held()?))
    }
    in_memory(|_| {
        let inside = catch_unwind(explode).unwrap_err();
        assert_eq!(inside.downcast_ref::<Vec<String>>().unwrap().len(), 1);
        held().map(|after| assert!(after.is_empty()))
    })
}

struct Till {
    locks: Client,
    id: u32,
    sales: Vec<String>,
}

impl Till {
    #[locked(client = self.locks, key = "till:{self.id}:{item}")]
    fn sell(&mut self, mut item: String) -> Result<&mut String> {
        item += &held()?.concat();
        self.sales.push(item);
        Ok(&mut self.sales[0])
    }

    #[locked(client = self.locks, key = "till:{self.id}")]
    fn sales(&self) -> Result<impl Iterator<Item = &str>> {
        Ok(self.sales.iter().map(String::as_str))
    }

    #[locked(client = self.locks, key = "till:{self.id}")]
    fn close(self) -> Result<Vec<String>> {
        Ok(self.sales)
    }
}

#[test]
fn methods_can_move_mutate_and_lend() -> Result<()> {
    in_memory(|client| {
        let (locks, id, sales) = (client.clone(), 3, Vec::new());
        let mut till = Till { locks, id, sales };
        till.sell("tea".into())?.push('!');
        assert_eq!(till.sales()?.collect::<Vec<_>>(), ["teatill:3:tea!"]);
        till.close().map(|sales| assert_eq!(sales.len(), 1))
    })
}

#[test]
fn generics_patterns_and_aliases_work() -> Result<(), Box<dyn std::error::Error>> {
    type Boxed<T> = Result<T, Box<dyn std::error::Error>>;
    #[locked(key = "{left}-{right}")]
    fn pair<L: Display, const N: usize>((left, right): (L, impl Display)) -> Boxed<Vec<String>> {
        Ok(held()?.into_iter().cycle().take(N).collect())
    }
    in_memory(|_| pair::<_, 2>((1, "b")).map(|names| assert_eq!(names, ["1-b", "1-b"])))
}

#[test]
fn the_bodys_names_are_its_own_and_it_can_come_from_a_macro() -> Result<()> {
    macro_rules! define {
        ($key:expr, $wait:expr, $returned:ty) => {
            #[locked(key = $key, wait = $wait)]
            fn sum(acquired: u8, guard: u8) -> $returned {
                Ok((acquired + guard, held()?))
            }
        };
    }
    define!("sum", "1s", Result<(u8, Vec<String>)>);
    in_memory(|_| sum(1, 2).map(|sum| assert_eq!(sum, (3, vec!["sum".into()]))))
}

#[test]
fn arguments_that_the_body_uses_are_dropped_before_the_lock_is_released() -> Result<()> {
    struct Flush<'a>(&'a mut Vec<String>);
    impl Drop for Flush<'_> {
        fn drop(&mut self) {
            *self.0 = held().unwrap();
        }
    }
    #[locked(key = "a")]
    fn write(buffer: Flush<'_>) -> Result<()> {
        buffer.0.clear();
        Ok(())
    }
    in_memory(|_| {
        let mut at_drop = Vec::new();
        write(Flush(&mut at_drop)).map(|()| assert_eq!(at_drop, ["a"]))
    })
}

#[test]
fn the_default_client_is_installed_once_and_a_thread_can_override_it() {
    #[locked]
    fn job() -> Result<()> {
        Ok(())
    }
    alone(|| {
        fails(job(), Invalid, "Client::set_default");
        let (installed, local) = (Client::in_memory(), Client::in_memory());
        installed.set_default().unwrap();
        fails(local.set_default(), Invalid, "already set");
        local.with_default(|| job().and(elsewhere(job))).unwrap();
        job().unwrap();
        assert_eq!([&installed, &local].map(|it| it.stats().acquired), [2, 1]);
    });
}
