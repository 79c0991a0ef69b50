//! What the watcher sends about a lock, and what it makes of the replies.
//!
//! Only a parked waiter's look runs a script. The rest are plain reads, which cost the server a
//! fraction of that.

use std::sync::Arc;
use std::task::Waker;

use redis::{Cmd, Value, cmd};

use super::calls::{self, Busy, Reply, Role};
use super::copies::protected;
use super::pauses;
use crate::backend::{Acquire, Parking};
use crate::net::{Judge, Look, Request, SeatRank, Servers, Verdict};
use crate::wire::stamp::ClaimId;
use crate::wire::{Claim, values};
use crate::{Format, Mode};

/// For a holder: wakes it if the lock may no longer be its own.
pub(super) fn for_holder(claim: &Claim, waker: Waker) -> Look {
    let (id, is_mutex) = (claim.id, claim.mode == Mode::Mutex);
    let commands = if is_mutex {
        read_mutex(claim)
    } else {
        read_membership(claim)
    };
    look(claim, commands, waker, move |replies| {
        let has_id = |reply: &Value| matches!(reply, Value::BulkString(value) if String::from_utf8_lossy(value).contains(id.as_str()));
        replies.first().is_none_or(is_absent) || (is_mutex && !replies.iter().any(has_id))
    })
}

/// For a waiter with no connection: wakes it if it may get the lock, or may have been passed over.
pub(super) fn for_seatless(request: &Acquire<'_>, waker: &Waker, has_ticket: bool) -> Look {
    let (claim, waker) = (request.claim, waker.clone());
    let look = if has_ticket {
        // A release admits the holder of a ticket, so it need only see whether it is in.
        look(claim, read_membership(claim), waker, |replies| {
            !replies.iter().all(is_absent)
        })
    } else {
        let is_mutex = claim.mode == Mode::Mutex;
        let commands = if is_mutex {
            read_mutex(claim)
        } else {
            read_shared(claim)
        };
        let mut last = None;
        look(claim, commands, waker, move |replies| {
            // A shared lock may have gained room before the first look, which cannot tell.
            let has_changed = last
                .replace(replies.to_vec())
                .map_or(!is_mutex, |it| it != replies);
            has_changed || replies.first().is_none_or(is_absent)
        })
    };
    Look {
        seatless: Some(match request.parking {
            Parking::Always => SeatRank::InLineSince(request.since),
            Parking::IfFree | Parking::Never => SeatRank::NotInLine,
        }),
        ..look
    }
}

/// For a parked waiter, whose thread is reading its own connection and cannot be woken. So this runs
/// a script for it, which ends the BLPOP of whoever is next if the lock has room.
///
/// It stops once our own clients hand the lock over. From then on releases do the waking, and a script
/// from every waiter at every release would be a herd (invariant 8).
pub(super) fn for_parked(servers: &Servers, request: &Acquire<'_>, busy: Busy) -> Look {
    let claim = request.claim;
    let (requests, judge): (_, Judge) = if claim.mode == Mode::Mutex {
        let check = protected(
            servers,
            &claim.name,
            calls::acquire(request, check_role(claim)),
        );
        let judge = move |replies: &[Value]| match replies.last().map(calls::parse_acquire) {
            // Further checks would go on extending the grant of a waiter that is stuck.
            Some(Ok(Some(Reply::Granted(_)))) => Verdict::Acted,
            Some(Ok(Some(Reply::Busy(now)))) if now.holder != busy.holder && !busy.foreign => {
                Verdict::Stop
            }
            // The lock is free but meant for someone else, who may never come and cause a notice.
            Some(Ok(Some(Reply::Busy(now)))) if now.holder == calls::holder(b"", false) => {
                now.free_in.map_or(Verdict::Nothing, Verdict::Again)
            }
            _ => Verdict::Nothing,
        };
        ([calls::exists(&claim.name), check], Box::new(judge))
    } else {
        // A script wakes all whom it lets in except its own caller, so this one is sent as nobody.
        let nobody = Claim {
            id: ClaimId::NONE,
            ..claim.clone()
        };
        let judge = move |replies: &[Value]| {
            let newest = replies
                .first()
                .and_then(|reply| reply.as_sequence()?.first());
            match newest {
                Some(Value::BulkString(it)) if calls::holder(it, false) == busy.holder => {
                    Verdict::Nothing
                }
                _ => Verdict::Stop,
            }
        };
        (
            [
                Request::plain(read_newest(claim)),
                protected(
                    servers,
                    &claim.name,
                    calls::acquire(
                        &Acquire {
                            claim: &nobody,
                            ..*request
                        },
                        Role::Admit,
                    ),
                ),
            ],
            Box::new(judge),
        )
    };
    Look {
        key: claim.key().into(),
        requests: requests.into(),
        judge,
        waker: Waker::noop().clone(),
        hot_pause: if values::races_foreigners(claim) {
            pauses::RACING_CHECK / 2
        } else {
            Look::USUAL_PAUSE
        },
        seatless: None,
    }
}

pub(super) fn check_role(claim: &Claim) -> Role {
    if values::races_foreigners(claim) {
        Role::Race
    } else {
        Role::Check
    }
}

/// An error reply also wakes, since only a script can follow a redirect or say what is wrong.
fn look(
    claim: &Claim,
    commands: Vec<Cmd>,
    waker: Waker,
    mut is_news: impl FnMut(&[Value]) -> bool + Send + 'static,
) -> Look {
    let judge = move |replies: &[Value]| {
        let is_error = |reply: &Value| matches!(reply, Value::ServerError(_));
        match is_news(replies) || replies.iter().any(is_error) {
            true => Verdict::Wake,
            false => Verdict::Nothing,
        }
    };
    Look {
        key: Arc::from(claim.key()),
        requests: commands.into_iter().map(Request::plain).collect(),
        judge: Box::new(judge),
        waker,
        hot_pause: Look::USUAL_PAUSE,
        seatless: None,
    }
}

/// The first reply is absent if the lock is free, and one of the replies has the holder's id.
fn read_mutex(claim: &Claim) -> Vec<Cmd> {
    let (key, start_of) = (claim.key(), values::read_start);
    match claim.interop.format {
        Format::Plain | Format::OwnerJson | Format::QuotedOwnerJson => vec![start_of(key)],
        Format::Timestamp => vec![start_of(key), start_of(&calls::side_key(&claim.name))],
        Format::Redisson => vec![cmd("EXISTS").arg(key).take(), values::read_field(key)],
    }
}

/// The newest holder, and the weight in use.
fn read_shared(claim: &Claim) -> Vec<Cmd> {
    vec![read_newest(claim), values::read_kind(claim.key())]
}

fn read_newest(claim: &Claim) -> Cmd {
    cmd("ZRANGE").arg((claim.key(), 0, 0)).take()
}

fn read_membership(claim: &Claim) -> Vec<Cmd> {
    vec![
        cmd("ZSCORE")
            .arg((claim.key(), calls::member(claim)))
            .take(),
    ]
}

fn is_absent(reply: &Value) -> bool {
    match reply {
        Value::BulkString(value) => value.is_empty(),
        Value::Array(items) => items.is_empty(),
        other => matches!(other, Value::Nil | Value::Int(0)),
    }
}
