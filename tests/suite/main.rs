//! The integration tests: one module per topic, all against real servers that they start themselves.

mod behaviour;
mod input;
mod leaks;
mod lost_messages;
mod outage;
mod ownership;
mod processes;
mod properties;
mod renewal;
mod reporting;
mod restrictions;
mod stored;
mod support;
mod topology;
mod waiting;
