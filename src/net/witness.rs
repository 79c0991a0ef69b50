//! What is known of the life that answered a request, and whether the answer counts.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::abilities::Ability;
use super::connections::Connections;
use super::continuity::life::Life;
use super::failure;
use super::handshake::Peer;
use super::pipeline::{PROMPTLY, Wait};
use super::request::Request;
use crate::rt::clock::Moment;
use crate::{Error, ErrorKind, Result};

/// It is made just before a pipeline with replicated requests is written.
#[derive(Clone)]
pub(crate) struct Witness {
    peer: Arc<Peer>,
    pub(super) life: Option<Arc<Life>>,
    /// The greatest token that had been seen.
    floor: u64,
    pub(super) wait: Option<Wait>,
    /// Every replica that was keeping up has the writes, and there was at least one.
    pub(super) is_vouched_for: bool,
}

impl Witness {
    /// `patience` is how long the replicas get if `replica_acks` requires them.
    pub(super) fn before(
        server: &Connections,
        requests: &[&Request],
        patience: Duration,
    ) -> Option<Self> {
        requests.iter().find(|it| it.is_replicated)?;
        let (peer, life) = (Arc::clone(&server.peer), server.peer.life());
        let keeping_up = life
            .as_ref()
            .map_or(0, |life| life.replicas(|it| it.keeping_up));
        let (replicas, patience) = match server.pooling.replica_acks {
            Some(0) => (0, patience),
            Some(required) => (required.max(keeping_up), patience),
            None if keeping_up == 0 || peer.abilities.permit(Ability::Wait).is_err() => {
                (0, patience)
            }
            None => (keeping_up, patience.min(PROMPTLY)),
        };
        // A replica that is not asked may as well be missing.
        if let Some(life) = life.as_ref().filter(|_| replicas < keeping_up) {
            life.replicas(|it| it.note_timeout(0, Moment::now()));
        }
        Some(Self {
            floor: life.as_ref().map_or(0, |life| life.floor()),
            wait: (replicas > 0).then_some(Wait { replicas, patience }),
            is_vouched_for: false,
            peer,
            life,
        })
    }

    /// Reads the reply to the WAIT, and fails if `replica_acks` is not met.
    pub(super) fn count(&mut self, server: &Connections, reply: Value) -> Result<()> {
        let (required, abilities) = (server.pooling.replica_acks, &server.peer.abilities);
        let count = match server.accept(reply) {
            Ok(Value::Int(count)) => {
                abilities.worked(Ability::Wait, Moment::now());
                count.clamp(0, u32::MAX.into()) as u32
            }
            Ok(other) if required.is_some() => return Err(failure::unexpected(&other)),
            Err(error) if error.is_unavailable() && failure::unexplained(&error).is_none() => {
                return Err(error);
            }
            // The write just before it worked, so the server is in no trouble that would pass.
            Err(error) if required.is_some() && error.is_unavailable() => {
                return Err(error.within(ErrorKind::Unsupported, "replica_acks needs WAIT"));
            }
            Err(error) if required.is_some() => return Err(error),
            refusal => {
                abilities.refused(
                    Ability::Wait,
                    refusal.map_or_else(|it| it, |it| failure::unexpected(&it)),
                );
                0
            }
        };
        self.is_vouched_for = self.wait.is_some_and(|wait| count >= wait.replicas);
        if let Some(life) = self.life.as_ref().filter(|_| !self.is_vouched_for) {
            life.replicas(|it| it.note_timeout(count, Moment::now()));
        }
        match required.filter(|required| count < *required) {
            Some(required) => Err(Error::unavailable(format!(
                "{count} of the {required} required replicas of {} acknowledged in time",
                server.address
            ))),
            None => Ok(()),
        }
    }

    /// Notes that the connection broke. Some proxies close it on every WAIT.
    pub(super) fn broke(&self, sent: Moment, error: &Error) {
        let abilities = &self.peer.abilities;
        if self.wait.is_some() && !abilities.is_known_to_work(Ability::Wait) {
            abilities.cut_off(Ability::Wait, sent, error.clone());
        }
    }

    /// Checks a grant's token against those seen before. If it is the server's clock, `sent` is when it
    /// was asked for. Gives a greater token to use, if that clock has gone back.
    pub(crate) fn judge(&self, token: u64, sent: Option<Moment>) -> Result<Option<u64>> {
        let Some(life) = &self.life else {
            return Ok(None);
        };
        if let Some(step) = life.note_token(token, sent) {
            self.peer.note_step(life, step);
        }
        // Another thread may have noticed the change first.
        if !self.peer.life().is_some_and(|now| Arc::ptr_eq(&now, life)) {
            let address = &self.peer.address;
            return Err(Error::unavailable(format!(
                "new locks are held back, as {address} may just have lost locks that are still in use"
            )));
        }
        Ok((token < self.floor).then(|| life.next_token()))
    }
}
