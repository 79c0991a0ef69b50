//! A released build beside the working tree. `scripts/check-release` builds both, and runs this.

mod builds;
mod locks;
mod peer;

// The groups of checks. `commits.txt` says which of them a release is not owed.
mod programs;
mod state_0_1;
mod state_0_2;
