//! Stands in for the library's clock, which the gate names.

pub mod clock {
    use std::ops::Add;
    use std::time::Duration;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Moment(pub Duration);

    impl Moment {
        pub fn now() -> Self {
            unreachable!("the model tells the gate the time")
        }
    }

    impl Add<Duration> for Moment {
        type Output = Self;

        fn add(self, time: Duration) -> Self {
            Self(self.0 + time)
        }
    }
}

#[allow(dead_code, reason = "the gate needs only the settle")]
#[path = "../../../../src/rt/times.rs"]
pub mod times;
