//! Run-once for a task, with the feature `async`.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use parking_lot::Mutex;

use super::steps::Write;
use super::{Found, Once, Outcome};
use crate::acquire::request::{Sender, for_task};
use crate::acquire::{Patience, future};
use crate::lease::{Ending, Hold, Parting, View};
use crate::primitives::guard::local_queries;
use crate::{Error, Mode, Result, Watch};

/// What the work of [`Once::run_async`] is told. Dropping it releases nothing.
#[derive(Clone)]
pub struct Attempt {
    view: Arc<View>,
    unfinished: u32,
}

impl Attempt {
    fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// How many [earlier attempts](Once#unfinished-attempts) began and stored no result, and so may have
    /// had their effect.
    pub fn unfinished_attempts(&self) -> u32 {
        self.unfinished
    }

    local_queries!();
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attempt").field(self.view()).finish()
    }
}

/// These need the feature `async`.
impl Once {
    /// [`run`](Self::run) for async code, on any runtime. The work runs in the caller's own task.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> leasehold::Result<()> {
    /// let charge = leasehold::Client::in_memory().once("charge:7f3a", std::time::Duration::from_secs(60));
    /// let first = charge.run_async(|_| async { Ok::<_, leasehold::Error>("receipt 1") }).await?;
    /// let second = charge.run_async(|_| async { Ok::<_, leasehold::Error>("receipt 2") }).await?;
    /// assert_eq!(first.value, second.value);
    /// # Ok(()) }
    /// ```
    ///
    /// Polling or dropping the future never blocks, and it is `Send` if the work and its error are.
    ///
    /// | If it is dropped | Then |
    /// |---|---|
    /// | before `work` is called | Nothing runs, and no attempt is counted |
    /// | during the work | The work is dropped too, and is an [unfinished attempt](Self#unfinished-attempts) |
    /// | after the work | The result is still stored |
    ///
    /// A lost lock does not stop the work. For that, race it against [`Attempt::watch`].
    pub fn run_async<B, E, W, F>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<Outcome<Vec<u8>>, E>> + use<B, E, W, F>
    where
        B: Into<Vec<u8>>,
        E: From<Error>,
        W: FnOnce(Attempt) -> F,
        F: Future<Output = Result<B, E>>,
    {
        Arc::new(self.clone()).execute_async(self.patience(), work, |result| Ok(result.into()))
    }

    /// The same steps as `execute`. An error of `encode` means that the work ran, but has no result to store.
    pub(super) async fn execute_async<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        self: Arc<Self>,
        patience: Patience,
        work: impl FnOnce(Attempt) -> F,
        encode: fn(T) -> Result<Vec<u8>>,
    ) -> Result<Outcome<Vec<u8>>, E> {
        self.target.named(|| self.validate())?;
        let named = |error: Error| error.about(self.target.name.as_str());
        let wait = self.target.wait(patience.afresh());
        if let Found::Result(outcome) = self.read_async(wait.patience()).await.map_err(named)? {
            return Ok(outcome);
        }
        let hold = match future::acquire(&self.target, Mode::Mutex, wait.patience()).await {
            Err(busy) if busy.is_busy() => {
                let found = self.read_async(wait.patience()).await;
                return Ok(Found::despite(found, busy).map_err(named)?);
            }
            other => other.map_err(named)?,
        };
        let run = Run::new(&self, hold);
        let unfinished = match run.read(wait.patience()).await.map_err(named)? {
            Found::Result(outcome) => return Ok(outcome),
            Found::Attempts(unfinished) => unfinished,
        };

        run.owe(Some(unfinished));
        // A write that has failed may still be queued. The drop of `run` then ends the hold after it.
        match run.write(self.opening_mark(unfinished)).await {
            Err(lost) if lost.is_lost() => {
                let found = self.read_async(wait.patience()).await;
                return Ok(Found::despite(found, lost).map_err(named)?);
            }
            other => other.map_err(named)?,
        };
        let view = Arc::clone(&run.hold().view);
        if let Err(error) = view.ensure_held() {
            run.end().await;
            return Err(named(error).into());
        }
        run.owe(Some(unfinished.saturating_add(1)));
        let outcome = match work(Attempt { view, unfinished }).await.map(encode) {
            Ok(result) => {
                let (record, kept) = self.record(result);
                let written = run.write(record);
                run.owe(None);
                match written.await {
                    failed @ Err(_) => return Ok(self.outcome(failed, kept).map_err(named)?),
                    written => Ok(self.outcome(written, kept)),
                }
            }
            Err(error) => Err(error),
        };
        run.end().await;
        Ok(outcome?.map_err(named)?)
    }

    fn read_async(
        self: &Arc<Self>,
        patience: Patience,
    ) -> impl Future<Output = Result<Found>> + use<> {
        let (once, call) = (
            Arc::clone(self),
            (Sender::Caller, self.target.wait(patience)),
        );
        for_task(&self.target, call, || true, move |wait| once.read(wait))
    }
}

/// The lock of one call. Its future and its requests share it, so it is released after the last of them.
struct Run {
    once: Arc<Once>,
    /// Only the drop takes it.
    hold: Option<Hold>,
    /// The count of unfinished attempts that must be stored before the release.
    owed: Mutex<Option<u32>>,
}

impl Run {
    fn new(once: &Arc<Once>, hold: Hold) -> Arc<Self> {
        Arc::new(Self {
            once: Arc::clone(once),
            hold: Some(hold),
            owed: Mutex::default(),
        })
    }

    fn hold(&self) -> &Hold {
        self.hold.as_ref().expect("it has not been dropped")
    }

    fn owe(&self, attempts: Option<u32>) {
        *self.owed.lock() = attempts;
    }

    /// Releases the lock too, unless the work may begin.
    fn read(self: &Arc<Self>, patience: Patience) -> impl Future<Output = Result<Found>> + use<> {
        let (run, target) = (Arc::clone(self), &self.once.target);
        let call = (Sender::Holder, target.wait(patience));
        for_task(
            target,
            call,
            || false,
            move |wait| {
                let found = run.once.read_as_holder(&run.hold().view, wait);
                if !matches!(found, Ok(Found::Attempts(_))) {
                    let _ = run
                        .hold()
                        .end_by(Ending::Unused, Parting::By(wait.request_deadline()));
                }
                found
            },
        )
    }

    /// Gives back the bytes that it has written.
    fn write(self: &Arc<Self>, mut write: Write) -> impl Future<Output = Result<Vec<u8>>> + use<> {
        let (run, view, may_repeat) = (
            Arc::clone(self),
            Arc::clone(&self.hold().view),
            write.may_repeat,
        );
        let call = (Sender::Holder, self.once.wait_for(&write));
        let worthwhile = move || may_repeat && view.is_held();
        for_task(&self.once.target, call, worthwhile, move |wait| {
            run.once.try_write(&run.hold().view, &write, wait)?;
            Ok(mem::take(&mut write.bytes))
        })
    }

    /// Stores what is owed, and releases. Once the result is stored a loss is harmless, and a failed
    /// release is retried.
    fn end(self: Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (target, owed) = (self.once.target.clone(), self.owed.lock().take());
        let call = (Sender::Holder, target.wait(Patience::None));
        let ended = for_task(
            &target,
            call,
            || false,
            move |_| {
                owed.inspect(|attempts| self.once.settle(&self.hold().view, *attempts));
                self.hold().end(Ending::Released)
            },
        );
        async { drop(ended.await) }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let (Some(attempts), Some(hold)) = (self.owed.get_mut().take(), self.hold.take()) {
            let last = Self::new(&self.once, hold);
            last.owe(Some(attempts));
            drop(last.end());
        }
    }
}
