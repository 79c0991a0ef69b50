//! What this client knows to be stored that no holder stands behind: records, pauses, and locks that
//! wait out their `min_hold`. If a server loses them, the client puts them back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::Title;
use crate::base::Name;
use crate::rt::clock::Moment;
use crate::wire::Claim;

/// How many of each [`Topic`] are remembered. The one that was seen longest ago goes first.
const MOST: usize = 10_000;

/// Of a longer run-once record, only the fact that the work ran is kept. `lua/copies.lua` does the same.
const LONGEST_RECORD: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    /// A run-once job's record or mark.
    Job,
    Run,
    Pause,
    Hold,
}

#[derive(Clone)]
pub(super) enum Content {
    /// The helper key's part, and its value.
    Text(&'static str, Arc<[u8]>),
    Hold(Claim, Title),
}

#[derive(Clone)]
pub(super) struct Memory {
    pub(super) content: Content,
    /// `None` if it never expires.
    pub(super) until: Option<Moment>,
    /// When the request that wrote or found it was sent.
    pub(super) confirmed: Moment,
}

#[derive(Default)]
pub(super) struct Remembered {
    shelves: [Mutex<Shelf>; 4],
    /// A server may lack some of it.
    pub(super) is_due: Arc<AtomicBool>,
}

#[derive(Default)]
struct Shelf {
    /// Each comes with its key in `by_age`, which starts with when it was noted.
    by_name: HashMap<Arc<Name>, (Memory, (Moment, u64))>,
    by_age: BTreeMap<(Moment, u64), Arc<Name>>,
}

impl Memory {
    /// `left` is `None` for a key with no TTL.
    pub(super) fn text(
        part: &'static str,
        value: &[u8],
        left: Option<Duration>,
        confirmed: Moment,
    ) -> Self {
        let value = match value {
            [1, flags, rest @ ..] if value.len() > LONGEST_RECORD => {
                let has_fingerprint = flags & 1;
                [
                    &[1, 2 + has_fingerprint],
                    &rest[..32 * usize::from(has_fingerprint)],
                ]
                .concat()
                .into()
            }
            whole => whole.into(),
        };
        Self {
            content: Content::Text(part, value),
            until: left.map(|left| Moment::now() + left),
            confirmed,
        }
    }

    fn is_live(&self) -> bool {
        self.until.is_none_or(|until| until > Moment::now())
    }
}

impl Remembered {
    /// Notes what a request that was `sent` then has found or left, unless something was noted since.
    pub(super) fn note(
        &self,
        name: &Arc<Name>,
        topic: Topic,
        sent: Moment,
        memory: Option<Memory>,
    ) {
        let Shelf { by_name, by_age } = &mut *self.shelves[topic as usize].lock();
        match by_name.get(name) {
            Some((_, (noted, _))) if *noted > sent => return,
            Some((_, age)) => drop(by_age.remove(age)),
            None => {}
        }
        let Some(memory) = memory else {
            by_name.remove(name);
            return;
        };
        let age = (Moment::now(), name.digest());
        by_name.insert(Arc::clone(name), (memory, age));
        by_age.insert(age, Arc::clone(name));
        while let Some(oldest) = by_age.first_entry()
            && (by_name.len() > MOST || !by_name[oldest.get()].0.is_live())
        {
            by_name.remove(&oldest.remove());
        }
    }

    pub(super) fn get(&self, name: &Name, topic: Topic) -> Option<Memory> {
        let shelf = self.shelves[topic as usize].lock();
        shelf
            .by_name
            .get(name)
            .map(|(it, _)| it.clone())
            .filter(Memory::is_live)
    }

    /// The most recent come first, as they are the likeliest to be asked for.
    pub(super) fn all(&self) -> Vec<(Arc<Name>, Topic, Memory)> {
        let of = |topic: Topic| {
            let shelf = self.shelves[topic as usize].lock();
            let names = shelf.by_age.values().rev();
            Vec::from_iter(
                names.map(|name| (Arc::clone(name), topic, shelf.by_name[name].0.clone())),
            )
        };
        let all = [Topic::Run, Topic::Pause, Topic::Hold, Topic::Job]
            .into_iter()
            .flat_map(of);
        all.filter(|(.., memory)| memory.is_live()).collect()
    }
}
