//! Every kind of work that runs on an executor, and how many threads it may take.

/// Jobs that wait for the same thing. If that hangs, they fill their own lane and hold up no other.
///
/// The number is a server's, or the [lane](crate::store::Store::lane) that a store gives a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    /// Opening connections for one set of links, which has its own number and limit.
    Dial { set: u64, width: usize },
    /// Finding the primaries, or having the shards record their list.
    Topology,
    /// Any other request that nobody sends on a thread of their own.
    Ask(u64),
    /// Requests about locks and records to one member of a quorum.
    Member(u64),
    /// Listing the locks of one member of a quorum.
    Listing(u64),
    /// Reading the replies to posted requests.
    Replies(u64),
    /// Reading a tracking connection.
    Notices(u64),
    /// Renewals, which have an executor to themselves.
    Renew(u64),
    /// Posting releases for tasks, whose own threads must not touch a socket.
    Post(u64),
    /// Releases that are tried until they work.
    Release(u64),
    /// Writing records back to servers that have lost them.
    PutBack,
    /// Listing long waits, and looking for deadlocks among them.
    LongWaits,
    /// The steps of futures' acquisitions.
    #[cfg(feature = "async")]
    Steps(u64),
    /// Those of the steps that may keep their threads to wait. The other threads are always soon free.
    #[cfg(feature = "async")]
    LongSteps(u64),
}

impl Lane {
    /// How many of its jobs run at once.
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Dial { width, .. } => width,
            Self::Listing(_) => 4,
            Self::Ask(_) | Self::Member(_) | Self::PutBack => 16,
            #[cfg(feature = "async")]
            Self::Steps(_) => 12,
            #[cfg(feature = "async")]
            Self::LongSteps(_) => 8,
            Self::Topology | Self::Replies(_) | Self::Notices(_) | Self::LongWaits => 1,
            Self::Renew(_) | Self::Post(_) | Self::Release(_) => 1,
        }
    }
}
