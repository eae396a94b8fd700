//! Bugs that the simulator can switch on, to show that its checks would find them.
//!
//! Only a build with debug assertions has them. In any other, [`Bug::is_planted`] is the constant
//! `false`, whichever crates it is built with.

macro_rules! bugs {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Bug {
            $($(#[$doc])* $variant,)*
        }

        impl Bug {
            pub const ALL: &[Bug] = &[$(Bug::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Bug::$variant => $name,)*
                }
            }
        }
    };
}

bugs! {
    /// Commits are not synced.
    SkippedSync = "skipped-sync",
    /// `acks=all` waits only for the leader.
    EarlyAcknowledgement = "early-acknowledgement",
    /// A replica cuts its log back to its high watermark when it starts, as before KIP-101.
    TruncationToWatermark = "truncation-to-watermark",
    /// A follower is never told that its log has parted from its leader's.
    SkippedTruncation = "skipped-truncation",
    /// A controller starts without its vote.
    ForgottenVote = "forgotten-vote",
    /// A journal file is reused before its records are in their segments.
    EarlyJournalReuse = "early-journal-reuse",
    /// A log is opened without its producers.
    LostProducerState = "lost-producer-state",
    /// The last stable offset is one too high.
    LastStableOffByOne = "last-stable-off-by-one",
    /// A fetch names no aborted transactions.
    HiddenAborts = "hidden-aborts",
    /// A coordinator answers before its records have committed.
    EarlyCoordinatorReply = "early-coordinator-reply",
    /// A share partition is loaded without what was finished beyond its start offset.
    ForgottenAcceptances = "forgotten-acceptances",
    /// A member of a share group may acknowledge a record that another holds.
    UncheckedLockHolder = "unchecked-lock-holder",
    /// A link never asks whether its source has truncated.
    UnnoticedSourceTruncation = "unnoticed-source-truncation",
    /// A promoted mirror remembers the producers of its source.
    KeptSourceProducers = "kept-source-producers",
    /// Local segments may go as soon as they are uploaded, before a manifest lists them.
    EarlyLocalDeletion = "early-local-deletion",
    /// A leader takes its manifest for committed, without looking for a successor's fence.
    UnfencedManifest = "unfenced-manifest",
    /// A remote read looks for aborted transactions only in the segment that it reads.
    MissedLaterAborts = "missed-later-aborts",
}

#[cfg(debug_assertions)]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

/// Holds for this thread, until the next call. False if this build has no bugs to plant.
#[must_use]
pub fn plant(bug: Option<Bug>) -> bool {
    #[cfg(debug_assertions)]
    PLANTED.set(bug);
    cfg!(debug_assertions) || bug.is_none()
}

impl Bug {
    #[cfg(debug_assertions)]
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    #[cfg(not(debug_assertions))]
    #[inline(always)]
    pub const fn is_planted(self) -> bool {
        false
    }
}
