//! Noticing that user code has called back into the lock that it was called for.
//!
//! A logger or a custom store runs in the middle of an acquire or a release. If it then waited for
//! the same lock, it would wait for its own thread.

use std::cell::RefCell;
use std::sync::Arc;

use crate::base::Name;
use crate::{Error, ErrorKind, Result};

thread_local! {
    static UNDER_WAY: RefCell<Vec<Arc<Name>>> = const { RefCell::new(Vec::new()) };
}

/// Marks an acquire or release on this thread, until it is dropped.
pub(crate) struct UnderWay(());

impl UnderWay {
    pub(crate) fn begin(name: &Arc<Name>) -> Self {
        let _ = UNDER_WAY.try_with(|names| names.borrow_mut().push(Arc::clone(name)));
        Self(())
    }

    /// The same, unless this thread is already acquiring or releasing the name.
    pub(crate) fn begin_first(name: &Arc<Name>) -> Result<Self> {
        if UNDER_WAY.try_with(|names| names.borrow().contains(name)) == Ok(true) {
            let message =
                "a logger or store asked for the lock that its thread is taking or releasing";
            return Err(Error::new(ErrorKind::Reentered, message));
        }
        Ok(Self::begin(name))
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let _ = UNDER_WAY.try_with(|names| names.borrow_mut().pop());
    }
}
