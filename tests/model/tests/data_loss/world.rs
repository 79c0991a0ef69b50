//! The clients' steps, which follow `src/net/continuity/life.rs` and `src/backend/redis/holding.rs`.
//!
//! Any client may let any amount of time pass before its next step, which covers being cut off or frozen.

use crate::net::{Gate, SETTLE};
use crate::server::{Call, Data, millis};
use crate::{DataLoss, Guard};

/// The uptime of the first life, which is longer than any wait.
const LONG_UP: u8 = 200;

/// How far the clock is set back by a restart, if it is.
const SET_BACK: i8 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Tick,
    Save,
    /// It takes a tick.
    Restart {
        from_snapshot: bool,
    },
    /// The client connects if it must, and reads the marker.
    CheckIn(usize),
    Acquire(usize),
    /// A renewal, and a reclaim if that fails on a new life.
    Renew(usize),
    /// The same, but the reclaim times out and is still on its way.
    RenewLate(usize),
    Land,
    Release(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Idle,
    Holding {
        token: i64,
        until: u8,
        /// The lives in which it was granted its key, and last found it.
        granted: u8,
        found: u8,
    },
    /// It has released in this life.
    Released,
    Gone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Client {
    pub phase: Phase,
    /// The last life that it has met, and whether it knew one before that.
    knows: Option<u8>,
    knew_earlier: bool,
    gate: Gate,
    began: i64,
}

/// What the last step has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seen {
    pub second_holder: bool,
    pub nobody_spoke: bool,
    pub longer_lease: bool,
    pub fallen_token: bool,
    pub needless_loss: bool,
    pub hidden_rival: bool,
    pub reclaim: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    pub clients: [Client; 3],
    pub data: Data,
    pub seen: Seen,
    now: u8,
    life: u8,
    started: u8,
    snapshot: Option<Data>,
    /// A reclaim that is on its way. No connection outlives the server.
    late: Option<(usize, Call)>,
    /// The marker, or a client that knew an earlier life, told of the restart within the settle.
    was_told: bool,
    /// The greatest token, the life that granted it, and whether this life has been given it.
    greatest: (i64, u8, bool),
}

impl Step {
    pub fn all(clients: usize) -> impl Iterator<Item = Self> {
        let restarts = [false, true].map(|from_snapshot| Self::Restart { from_snapshot });
        let own = [
            Self::CheckIn,
            Self::Acquire,
            Self::Renew,
            Self::RenewLate,
            Self::Release,
        ];
        let own = (0..clients).flat_map(move |client| own.map(|step| step(client)));
        ([Self::Tick, Self::Save, Self::Land]
            .into_iter()
            .chain(restarts))
        .chain(own)
    }
}

impl World {
    pub fn clock(&self, model: &DataLoss) -> i8 {
        self.now as i8
            - if model.sets_clock_back {
                SET_BACK * self.life as i8
            } else {
                0
            }
    }

    /// `None` if the step cannot be taken.
    pub fn take(&mut self, step: Step, model: &DataLoss) -> Option<()> {
        self.seen = Seen::default();
        self.act(step, model)?;
        self.snapshot = self.snapshot.filter(|_| self.may_restart(model));
        // One that has had the lock can still tell of a restart, and nothing else about it matters.
        for client in self.clients.iter_mut().filter(|it| it.phase != Phase::Idle) {
            (client.gate.settle, client.gate.loss) = (client.gate.settle.map(|_| 0), None);
            client.knew_earlier = false;
            if !matches!(client.phase, Phase::Holding { .. }) {
                client.began = 0;
            }
        }
        Some(())
    }

    fn act(&mut self, step: Step, model: &DataLoss) -> Option<()> {
        match step {
            Step::Tick => self.tick(model),
            Step::Save if model.saves && self.snapshot.is_none() && self.may_restart(model) => {
                self.snapshot = Some(self.data);
                Some(())
            }
            Step::Save => None,
            Step::Restart { from_snapshot } => self.restart(from_snapshot, model),
            Step::CheckIn(index) => self.check_in(index, model),
            Step::Acquire(index) => self.acquire(index, model),
            Step::Renew(index) => self.renew(index, false, model),
            Step::RenewLate(index) => self.renew(index, true, model),
            Step::Land => {
                let (index, call) = self.late.take()?;
                self.run(index, call, model);
                Some(())
            }
            Step::Release(index) => self.release(index, model),
        }
    }

    fn run(&mut self, index: usize, call: Call, model: &DataLoss) -> [i64; 3] {
        let clock = self.clock(model);
        model.server.run(&mut self.data, clock, index, call)
    }

    fn tick(&mut self, model: &DataLoss) -> Option<()> {
        self.now += 1;
        for client in &mut self.clients {
            if matches!(client.phase, Phase::Holding { until, .. } if until <= self.now) {
                client.phase = Phase::Gone;
            }
        }
        (self.now <= model.ticks).then_some(())
    }

    /// A later restart could show little before the run ends.
    fn may_restart(&self, model: &DataLoss) -> bool {
        self.life < model.restarts && self.now + SETTLE + 1 < model.ticks
    }

    fn restart(&mut self, from_snapshot: bool, model: &DataLoss) -> Option<()> {
        self.may_restart(model).then_some(())?;
        self.data = if from_snapshot {
            self.snapshot?
        } else {
            Data::default()
        };
        self.tick(model)?;
        (self.life, self.started, self.late) = (self.life + 1, self.now, None);
        (self.was_told, self.greatest.2) = (model.server.has_marker(self.data), false);
        for client in &mut self.clients {
            // A snapshot may bring its key back, which then lasts out its lease.
            if client.phase == Phase::Released {
                client.phase = Phase::Gone;
            }
            (client.gate.settle, client.began, client.knew_earlier) = (None, 0, false);
        }
        Some(())
    }

    fn check_in(&mut self, index: usize, model: &DataLoss) -> Option<()> {
        let (mut client, now, life) = (self.clients[index], self.now, self.life);
        client.gate.must_ask(now).then_some(())?;
        let has_news = client.knows.is_some_and(|known| known < life);
        self.was_told |= has_news && now < self.started + SETTLE;
        let call = Call::Marker {
            life,
            age: if life == 0 {
                LONG_UP
            } else {
                now - self.started
            },
            has_news: has_news && model.has(Guard::Telling),
        };
        let [began, seen, loss] = self.run(index, call, model);
        let tick_of = |ago: i64| now - (ago / millis(1)) as u8;
        let end = tick_of(seen).min(self.started) + SETTLE;
        let is_over = life == 0 || end <= now || !model.has(Guard::Settle);
        client.gate.settle = Some(if is_over { 0 } else { end });
        if loss >= 0 && model.has(Guard::HoldBack) {
            client.gate.loss = client.gate.loss.max(Some(tick_of(loss)));
        }
        client.knew_earlier |= has_news;
        // Only a holder from an earlier life uses it.
        let is_holding = matches!(client.phase, Phase::Holding { .. });
        (client.knows, client.began) = (Some(life), if is_holding { began * 1000 } else { 0 });
        self.clients[index] = client;
        Some(())
    }

    fn acquire(&mut self, index: usize, model: &DataLoss) -> Option<()> {
        let (client, ttl) = (self.clients[index], model.leases[index]);
        (client.phase == Phase::Idle && client.gate.is_open(ttl, self.now)).then_some(())?;
        let [token, ..] = self.run(index, Call::Acquire { ttl }, model);
        (token > 0).then_some(())?;
        for (holder, lease) in self.clients.iter().zip(model.leases) {
            let Phase::Holding { found, .. } = holder.phase else {
                continue;
            };
            let was_away = found < self.life;
            *if was_away && !self.was_told && !client.knew_earlier {
                &mut self.seen.nobody_spoke
            } else if was_away && *lease > ttl {
                &mut self.seen.longer_lease
            } else {
                &mut self.seen.second_holder
            } = true;
        }
        let (greatest, _, is_known) = self.greatest;
        self.seen.fallen_token |= token <= greatest && (is_known || !model.sets_clock_back);
        self.greatest = (token, self.life, true);
        self.clients[index].phase = Phase::Holding {
            token,
            until: self.now + ttl,
            granted: self.life,
            found: self.life,
        };
        Some(())
    }

    /// The holder's token, and its reclaim if the server has changed. It must first have read the marker.
    fn title(&self, index: usize, model: &DataLoss) -> Option<(i64, Option<Call>)> {
        let (client, ttl) = (self.clients[index], model.leases[index]);
        let Phase::Holding { token, found, .. } = client.phase else {
            return None;
        };
        let (began, has_changed) = (client.began, found < self.life && model.has(Guard::Reclaim));
        client.gate.settle?;
        Some((
            token,
            has_changed.then_some(Call::Reclaim { ttl, token, began }),
        ))
    }

    fn renew(&mut self, index: usize, is_late: bool, model: &DataLoss) -> Option<()> {
        let ((token, reclaim), ttl) = (self.title(index, model)?, model.leases[index]);
        let mut answer = self.run(index, Call::Renew { ttl }, model)[0];
        let reclaim = reclaim.filter(|_| answer == 0);
        if is_late {
            return (model.delays && self.late.replace((index, reclaim?)).is_none()).then_some(());
        }
        if let Some(reclaim) = reclaim {
            answer = self.run(index, reclaim, model)[0];
            self.seen.reclaim |= answer == 2;
            self.greatest.2 |= answer > 0 && token == self.greatest.0;
        }
        let has_rival = self.greatest.0 != token;
        self.seen.needless_loss |= answer == 0 && !has_rival;
        self.seen.hidden_rival |= answer > 0 && has_rival && self.greatest.1 == self.life;
        match &mut self.clients[index].phase {
            Phase::Holding { until, found, .. } if answer > 0 => {
                (*until, *found) = (self.now + ttl, self.life);
            }
            phase => *phase = Phase::Gone,
        }
        Some(())
    }

    fn release(&mut self, index: usize, model: &DataLoss) -> Option<()> {
        let (_, reclaim) = self.title(index, model)?;
        reclaim.inspect(|reclaim| _ = self.run(index, *reclaim, model));
        let is_older = matches!(self.clients[index].phase, Phase::Holding { granted, .. } if granted < self.life);
        let bury = reclaim.is_some() || (is_older && model.has(Guard::Burying));
        self.run(index, Call::Release { bury }, model);
        self.clients[index].phase = Phase::Released;
        Some(())
    }
}
