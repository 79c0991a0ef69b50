//! Giving a member that has lost its data the others' records, and a floor for its tokens (invariant 3).

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::member::{Member, Members};
use crate::Result;
use crate::backend::redis::{Change, Roll, RollCall, Standing};
use crate::rt::executor::Lane;
use crate::rt::promise::Promise;

pub(super) struct CatchUp {
    members: Arc<Members>,
    call: Arc<RollCall>,
    /// By member: the end of its latest copying.
    copyings: Mutex<Vec<Option<Promise<()>>>>,
}

impl CatchUp {
    pub(super) fn new(members: &Arc<Members>, call: &Arc<RollCall>) -> Arc<Self> {
        Arc::new(Self {
            members: Arc::clone(members),
            call: Arc::clone(call),
            copyings: Mutex::new(vec![None; members.all.len()]),
        })
    }

    /// Begins to copy to each member whose wait is over.
    pub(super) fn begin_if_due(self: &Arc<Self>) {
        for member in &self.members.all {
            if matches!(member.last_roll(), Some(Ok(roll)) if is_due(&roll)) {
                self.begin(member.index);
            }
        }
    }

    /// Begins to copy to a member that is learning, unless this client already is.
    pub(super) fn begin(self: &Arc<Self>, index: usize) {
        let (this, member) = (Arc::clone(self), Arc::clone(&self.members.all[index]));
        let Some(Ok(roll)) = member.last_roll() else {
            return;
        };
        let (copying, end) = (&mut self.copyings.lock()[index], Promise::new());
        if matches!(roll.standing, Standing::Learning(_))
            && copying.as_ref().is_none_or(Promise::is_settled)
        {
            *copying = Some(end.clone());
            self.members.runtime.executor.spawn(Lane::PutBack, move || {
                if let Err(error) = this.copy_to(&member, &roll) {
                    let warning = format_args!("{} cannot catch up: {error}", member.address);
                    this.members.runtime.reporter.warn(warning);
                }
                end.settle(());
            });
        }
    }

    pub(super) fn wait(&self, deadline: Instant) {
        let copyings = self.copyings.lock().clone();
        (copyings.iter().flatten()).for_each(|it| _ = it.wait(deadline));
    }

    /// It gets its vote only by a copying that began after its wait, when every write that its earlier life
    /// acknowledged has reached the rest of its majority, or has failed.
    fn copy_to(&self, learner: &Member, roll: &Roll) -> Result<()> {
        let (members, was_due) = (&*self.members, is_due(roll));
        let deadline = || Instant::now() + members.timeout;
        let (mut floor, mut copied, mut voters, mut refusal) = (0, 0, 0, Ok(()));
        let others = members.all.iter().filter(|it| it.index != learner.index);
        for source in others.filter(|it| members.answers(it)) {
            let copy = || -> Result<_> {
                let before = (source.store).call_roll(&self.call, Change::READ, deadline())?;
                let counter = source.store.copy_to(&learner.store)?;
                // A counter expires once its server's clock has passed it.
                let after = (source.store).call_roll(&self.call, Change::READ, deadline())?;
                let is_whole = !source.store.has_changed_after(before.sent);
                let greatest = counter.max(after.floor).max(after.clock);
                let votes = [before, after].map(|it| matches!(it.standing, Standing::Voting));
                Ok((greatest, is_whole, votes == [true; 2]))
            };
            match copy() {
                Ok((greatest, is_whole, votes)) => {
                    floor = floor.max(greatest);
                    copied += usize::from(is_whole);
                    voters += usize::from(is_whole && votes);
                }
                Err(error) if error.is_unavailable() => {}
                Err(error) => refusal = Err(error),
            }
        }
        let is_complete = voters >= members.blocking() || copied + 1 == members.all.len();
        let change = Change::CatchUp {
            floor,
            votes: was_due && is_complete,
        };
        learner.note_roll(&(learner.store).change_standing(&self.call, roll, change, deadline()));
        refusal
    }
}

fn is_due(roll: &Roll) -> bool {
    matches!(roll.standing, Standing::Learning(end) if end.left().is_zero())
}
