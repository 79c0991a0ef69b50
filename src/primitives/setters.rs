//! The methods that primitives have in common, written once for each type with a `target` field.

macro_rules! lease_setter {
    () => {
        /// Holds under a lease of this length, renewed at a third of it. It can be from 10 ms to a
        /// year. A longer one survives longer pauses and outages, and blocks others for longer after a
        /// crash. The default is 30 s, or with Sentinel or Cluster enough to outlast a failover.
        pub fn lease(mut self, lease: std::time::Duration) -> Self {
            self.target.set_lease(lease, true);
            self
        }
    };
}

macro_rules! name_getter {
    () => {
        /// Its name, without the client's key prefix.
        pub fn name(&self) -> &str {
            self.target.name.as_str()
        }
    };
}

macro_rules! label_setter {
    () => {
        /// Stores text of your own with the hold, such as a job or trace id, to show wherever its holder
        /// or waiter does. It can have up to 256 bytes. Anyone who can read the key can read it.
        pub fn label(mut self, label: impl AsRef<str>) -> Self {
            self.target.label = Some(label.as_ref())
                .filter(|it| !it.is_empty())
                .map(Into::into);
            self
        }
    };
}

macro_rules! waiting_setters {
    () => {
        crate::primitives::setters::lease_setter!();
        crate::primitives::setters::label_setter!();

        /// Lets another thread end a wait.
        pub fn cancel_on(mut self, cancel: &crate::Cancel) -> Self {
            self.target.cancel = Some(cancel.clone());
            self
        }

        /// Sets what [`Error::message`](crate::Error::message) says when it is busy.
        pub fn busy_message(mut self, message: impl AsRef<str>) -> Self {
            self.target.busy_message = Some(message.as_ref().into());
            self
        }
    };
}

macro_rules! holding_setters {
    () => {
        super::setters::waiting_setters!();

        /// Holds for this long at most, with no renewal. After that the lock is lost, whether or not
        /// the work is done.
        pub fn fixed_lease(mut self, lease: std::time::Duration) -> Self {
            self.target.set_lease(lease, false);
            self
        }

        /// Stops renewing so that the lock is lost this long after it was acquired. It frees the lock
        /// from a holder that hangs. By default there is no limit.
        pub fn max_hold(mut self, limit: std::time::Duration) -> Self {
            self.target.terms.max_hold = Some(limit);
            self
        }

        /// Keeps the lock taken for this long after it was acquired, even after a drop, a crash or a
        /// shutdown. The default is zero. To run a job once per period, use a
        /// [`Schedule`](crate::Schedule) instead.
        pub fn min_hold(mut self, least: std::time::Duration) -> Self {
            self.target.terms.min_hold = least;
            self
        }
    };
}

macro_rules! reentry_setter {
    () => {
        /// Makes re-entry a [`Reentered`](crate::ErrorKind::Reentered) error. Use it where one thread
        /// can run unrelated tasks inside each other, as rayon's workers do.
        pub fn non_reentrant(mut self) -> Self {
            self.target.reentrant = false;
            self
        }
    };
}

macro_rules! interop_setters {
    () => {
        /// Stores the lock in this [`Format`](crate::Format), in place of the client's.
        pub fn format(mut self, format: crate::Format) -> Self {
            self.target.interop.format = format;
            self
        }

        /// Gives turns to other libraries' clients that retry at this interval, of at most 10 s.
        ///
        /// Our waiters hand a lock over too quickly for a poller ever to find it free. With this, a
        /// lock that has been kept busy for about that long is then left free for as long, which can
        /// halve its throughput. The default is 500 ms for the owner-JSON formats, 100 ms for the
        /// timestamp format, and otherwise zero, which is off.
        pub fn yield_to_pollers(mut self, their_interval: std::time::Duration) -> Self {
            self.target.interop.poll_interval = Some(their_interval);
            self
        }
    };
}

pub(super) use {
    holding_setters, interop_setters, label_setter, lease_setter, name_getter, reentry_setter,
    waiting_setters,
};
