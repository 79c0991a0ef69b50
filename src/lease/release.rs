//! Releasing, and going on releasing in the background until it works (invariant 6).

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::activity::{Active, Activity};
use super::exit;
use super::trouble::{Trouble, Troubles};
use super::unanswered::{self, Unanswered};
use crate::backend::{Backend, OnAnswer};
use crate::backend::{Release, Title};
use crate::rt::Runtime;
use crate::rt::backoff::Backoff;
use crate::rt::clock::Moment;
use crate::rt::executor::{Batches, Lane};
use crate::wire::Claim;
use crate::{Error, Result};

/// A release that has yet to succeed. See [`Release`] for the fields.
#[derive(Clone)]
pub(crate) struct Pending {
    pub(super) claim: Claim,
    pub(super) keep_until: Option<Moment>,
    pub(super) last_token: Option<u64>,
    pub(super) in_doubt: bool,
    pub(super) title: Option<Title>,
    /// A try that is sent before then, and finds the key gone, shows that the lock was lost. For a later
    /// try the key may have expired, or been freed by a try that failed.
    pub(super) expected_until: Option<Moment>,
    /// By then the key has expired by itself.
    pub(super) pointless_after: Moment,
}

impl Pending {
    fn note(&mut self, failure: &Error) {
        self.expected_until.take_if(|_| failure.is_in_doubt());
    }

    fn request(&self, deadline: Instant) -> Release<'_> {
        let keep = (self.keep_until).map_or(Duration::ZERO, Moment::left);
        Release {
            last_token: self.last_token,
            in_doubt: self.in_doubt,
            title: self
                .title
                .filter(|_| self.expected_until > Some(Moment::now())),
            ..Release::new(&self.claim, keep, deadline)
        }
    }
}

/// A release in the background. A shutdown waits for it, and so does the exit of the process.
struct Job {
    pending: Pending,
    trouble: Option<Trouble>,
    on_answer: Option<OnAnswer>,
    _unanswered: Option<unanswered::Entry>,
    _active: [Active; 2],
}

impl Job {
    fn tell(&mut self, answer: Result<bool>) {
        if let Some(on_answer) = self.on_answer.take() {
            on_answer(answer);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.on_answer.is_some() {
            self.tell(Err(Error::unavailable("its release got no answer")));
        }
    }
}

pub(crate) struct Releaser {
    store: Arc<dyn Backend>,
    request_timeout: Duration,
    runtime: Arc<Runtime>,
    activity: Arc<Activity>,
    /// The part of the activity that the exit of the process waits for.
    unfinished: Arc<Activity>,
    retries: Batches<Job>,
    troubles: Troubles,
    pub(crate) unanswered: Arc<Unanswered>,
}

impl Releaser {
    pub(super) fn new(
        store: Arc<dyn Backend>,
        request_timeout: Duration,
        runtime: &Arc<Runtime>,
        activity: &Arc<Activity>,
    ) -> Arc<Self> {
        let unfinished = Arc::default();
        exit::wait_for(&unfinished, request_timeout);
        Arc::new(Self {
            store,
            unfinished,
            request_timeout,
            runtime: Arc::clone(runtime),
            activity: Arc::clone(activity),
            retries: Batches::new(),
            troubles: Troubles::new("release", &runtime.reporter),
            unanswered: Arc::default(),
        })
    }

    /// Makes the exit of the process wait until the result is dropped, for at most a `request_timeout`.
    pub(crate) fn delay_exit(&self) -> Active {
        self.unfinished.begin()
    }

    /// The release of a claim that asked for `ttl`, and may have got it, but is no longer wanted.
    pub(crate) fn abandoning(&self, claim: Claim, ttl: Duration) -> Pending {
        Pending {
            claim,
            keep_until: None,
            last_token: None,
            in_doubt: true,
            title: None,
            expected_until: None,
            pointless_after: Moment::now() + ttl + self.request_timeout,
        }
    }

    /// Tries once now, and again in the background if that fails. True if the claim had the key.
    pub(crate) fn release(self: &Arc<Self>, pending: Pending, deadline: Instant) -> Result<bool> {
        let attempt = || self.store.release(&pending.request(deadline));
        ((Instant::now() < deadline).then(attempt))
            .unwrap_or_else(|| Err(Error::unavailable("there was no time left for it")))
            .inspect_err(|error| {
                let mut job = self.job(pending);
                self.note_failure(&mut job, error);
                self.queue(job);
            })
    }

    /// Has the release sent now, and leaves its answer to other threads. If it `is_for_task`, the
    /// executor sends it. `on_answer` must not block.
    pub(super) fn post(
        self: &Arc<Self>,
        pending: Pending,
        is_for_task: bool,
        on_answer: impl FnOnce(Result<bool>) + Send + 'static,
    ) {
        let entry = self.unanswered.add(&pending.claim.name);
        let mut job = self.job(pending);
        job.on_answer = Some(Box::new(on_answer));
        job._unanswered = Some(entry);
        if !is_for_task {
            return self.send(job);
        }
        let (lane, releaser) = (self.store.lane_of(&job.pending.claim), Arc::clone(self));
        (self.runtime.executor).spawn(Lane::Post(lane), move || releaser.send(job));
    }

    fn send(self: &Arc<Self>, mut job: Job) {
        let (releaser, copy, sent) = (Arc::clone(self), job.pending.clone(), Moment::now());
        let on_answer = move |answer: Result<bool>| match answer {
            Ok(had_key) => releaser.conclude(job, sent, had_key),
            Err(error) => {
                if error.is_in_doubt() {
                    releaser.note_failure(&mut job, &error);
                }
                releaser.queue(job);
            }
        };
        let request = copy.request(Instant::now() + self.request_timeout);
        Arc::clone(&self.store).post_release(&request, Box::new(on_answer));
    }

    pub(crate) fn release_later(self: &Arc<Self>, pending: Pending) {
        self.queue(self.job(pending));
    }

    fn job(&self, pending: Pending) -> Job {
        Job {
            pending,
            trouble: None,
            on_answer: None,
            _unanswered: None,
            _active: [self.activity.begin(), self.delay_exit()],
        }
    }

    fn note_failure(&self, job: &mut Job, error: &Error) {
        job.pending.note(error);
        let claim = &job.pending.claim;
        job.trouble = Some((self.troubles).begin(self.store.lane_of(claim), &claim.name, error));
    }

    fn conclude(&self, mut job: Job, sent: Moment, had_key: bool) {
        if let Some(trouble) = job.trouble.take() {
            self.troubles.end(trouble, &job.pending.claim.name);
        }
        let was_expected = (job.pending.expected_until).is_some_and(|until| sent < until);
        job.tell(Ok(had_key || !was_expected));
    }

    fn queue(self: &Arc<Self>, job: Job) {
        let lane = Lane::Release(self.store.lane_of(&job.pending.claim));
        let releaser = Arc::clone(self);
        let retry = move |jobs| releaser.retry(lane, jobs);
        self.retries.add(&self.runtime.executor, lane, [job], retry);
    }

    /// Goes round the lane's releases, so that one which keeps failing does not hold up the rest.
    fn retry(&self, lane: Lane, jobs: Vec<Job>) {
        let (mut jobs, mut backoff) = (VecDeque::from(jobs), Backoff::BRIEF);
        while let Some(mut job) = jobs.pop_front() {
            let (sent, pending) = (Moment::now(), &job.pending);
            let deadline = Instant::now() + self.request_timeout;
            let attempt = || self.store.release(&pending.request(deadline));
            match (sent < pending.pointless_after).then(attempt) {
                Some(Ok(had_key)) => {
                    backoff = Backoff::BRIEF;
                    self.conclude(job, sent, had_key);
                }
                Some(Err(error)) if error.is_unavailable() => {
                    // This was a drop's first try, and no caller has seen it fail.
                    if job.on_answer.is_some() && job.trouble.is_none() {
                        self.note_failure(&mut job, &error);
                    }
                    job.pending.note(&error);
                    jobs.push_back(job);
                    thread::sleep(backoff.pause());
                }
                Some(Err(error)) => self.give_up(job, error),
                None => {}
            }
            jobs.extend(self.retries.take(lane));
        }
    }

    fn give_up(&self, mut job: Job, error: Error) {
        let name = job.pending.claim.name.as_str();
        self.runtime.reporter.warn(format_args!(
            "lock {name:?}: cannot be released, so it will expire: {error}"
        ));
        job.tell(Err(error));
    }
}
