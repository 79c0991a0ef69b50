//! A quorum as a [`Backend`].

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::granting::Outcome;
use super::member::Member;
use super::poll::Poll;
use super::presence::Presence;
use super::store::Quorum;
use super::waiter;
use crate::backend::board::Board;
use crate::backend::ledger::Ledger;
use crate::backend::waiter::Waiter;
use crate::backend::{Acquire, Acquired, Backend, Release, Renew, Renewal};
use crate::net::Via;
use crate::rt::executor::Lane;
use crate::wire::Claim;
use crate::{Holder, Result};

impl Backend for Quorum {
    fn acquire(&self, request: &Acquire<'_>) -> Result<Acquired> {
        let presence = Presence::new(&self.members, request.claim, request.ttl);
        Ok(match self.contend(request, &presence, None)? {
            Outcome::Granted(grant) => Acquired::Granted(grant),
            Outcome::Busy(_) => Acquired::Busy,
        })
    }

    fn probe(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        self.roster.ensure_votes(deadline)?;
        let claim = claim.clone();
        let probe = move |member: &Member| {
            member.ensure_vote()?;
            member.timed(|store| store.probe(&claim, deadline))
        };
        Poll::of_all((&self.members, Lane::Member), deadline, probe).majority(|()| true)
    }

    fn renew(&self, renew: &Renew<'_>) -> Result<Renewal> {
        self.renew_all(&[*renew], Via::Pool).remove(0)
    }

    fn renew_batch(&self, renewals: &[Renew<'_>]) -> Vec<Result<Renewal>> {
        self.renew_all(renewals, Via::Reserved)
    }

    fn release(&self, release: &Release<'_>) -> Result<bool> {
        self.give_up(release)
    }

    fn clear_lost(&self, claim: &Claim) {
        let presence = self.held.lock().remove(&claim.id);
        presence.inspect(|it| self.abandon(it, Instant::now()));
    }

    fn downgrade(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        self.become_reader(claim, deadline)
    }

    fn holders(&self, claim: &Claim, deadline: Instant) -> Result<Vec<Holder>> {
        let claim = claim.clone();
        self.holders_by(deadline, move |store| store.holders(&claim, deadline))
    }

    fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<Holder>> {
        self.list_all(prefix, timeout)
    }

    fn force_unlock(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        self.force(claim, deadline)
    }

    fn read_record(&self, claim: &Claim, deadline: Instant) -> Result<Option<Vec<u8>>> {
        self.read_job(claim, deadline)
    }

    fn write_record(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        deadline: Instant,
    ) -> Result<bool> {
        self.write_job(claim, record, window, deadline)
    }

    fn remove_record(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        let had_record = self.read_job(claim, deadline)?.is_some();
        Ok(self.write_job(claim, &[], Duration::ZERO, deadline)? && had_record)
    }

    fn timeouts_for(&self, bytes: usize) -> u32 {
        self.members.all[0].store.timeouts_for(bytes)
    }

    fn on_change(&self, waker: Waker) {
        (self.members.all.iter()).for_each(|member| member.store.on_change(waker.clone()));
    }

    fn waiter(self: Arc<Self>) -> Option<Box<dyn Waiter>> {
        Some(Box::new(waiter::Waiter::new(self)))
    }

    fn board(&self) -> Option<&dyn Board> {
        Some(self)
    }

    fn ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }

    fn watch(&self, claim: &Claim, waker: Waker) -> Option<Box<dyn Send>> {
        self.members.first().store.watch(claim, waker)
    }
}
