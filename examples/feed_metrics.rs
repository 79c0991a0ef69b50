//! Feeds lock events to the `metrics` crate, and so to Prometheus or any of its other exporters.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use leasehold::{Client, Event, EventKind};
use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};

fn observe(event: &Event) {
    let metric = match event.kind() {
        EventKind::Acquired => "lock_acquire_seconds",
        EventKind::Waited => "lock_wait_seconds",
        EventKind::Released => "lock_hold_seconds",
        EventKind::RenewalFailed => "lock_failed_renewal_seconds_left",
        EventKind::Lost => "lock_lost_after_seconds",
        _ => return,
    };
    // Whole names would make a series for each order.
    let family = event.name().split(':').next().unwrap_or_default();
    metrics::histogram!(metric, "lock" => family.to_owned()).record(event.duration());
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (send, samples) = mpsc::channel();
    metrics::set_global_recorder(Exporter(send))?;

    let builder = Client::builder(std::env::var("REDIS_URL").expect("set REDIS_URL"));
    let client = builder.key_prefix("example:").observer(observe).build()?;
    client.mutex("order:42").lock()?.unlock()?;

    for expected in ["lock_acquire_seconds", "lock_hold_seconds"] {
        let (key, seconds) = samples.recv_timeout(Duration::from_secs(30))?;
        println!("{key} {seconds}");
        assert_eq!(key.name(), expected);
    }
    println!("{:?}", client.stats());
    Ok(())
}

/// Stands in for a real exporter.
struct Exporter(mpsc::Sender<(Key, f64)>);
struct Series(mpsc::Sender<(Key, f64)>, Key);

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        let _ = self.0.send((self.1.clone(), value));
    }
}

impl metrics::Recorder for Exporter {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Series(self.0.clone(), key.clone())))
    }
}
