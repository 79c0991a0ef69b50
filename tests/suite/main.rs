//! The integration tests: one module per topic, all against real servers that they start themselves.
//! `docs/architecture.md` says which modules test each folder of `src`.

mod background;
mod behaviour;
#[cfg(feature = "cron")]
mod calendars;
#[cfg(all(unix, feature = "cli"))]
mod cli;
mod crowds;
mod custom_stores;
mod data_loss;
mod deadlocks;
mod elections;
mod examples;
#[cfg(target_os = "linux")]
mod exhaustion;
mod exit;
#[cfg(feature = "async")]
mod futures;
mod helper_keys;
mod input;
mod interruption;
mod leaks;
mod listing;
#[cfg(feature = "macros")]
mod local_line;
mod locked;
mod long_waits;
mod lost_messages;
mod manual;
#[cfg(target_os = "linux")]
mod other_systems;
mod outage;
mod ownership;
mod peers;
mod processes;
mod properties;
mod quorum;
mod readiness;
mod renewal;
mod reporting;
mod restrictions;
mod schedules;
mod servers;
mod simulated_time;
#[cfg(target_os = "linux")]
mod sleep;
mod stored;
mod support;
mod topology;
mod tracking;
mod unfinished;
mod urls;
mod user_code;
mod values;
mod waiting;
#[cfg(target_os = "linux")]
mod yielding;
