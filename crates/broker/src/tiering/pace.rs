//! A limit on the bytes a second that go to a bucket, or come from one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use wire::platform;

use crate::replication::Throttle;

/// A waiting caller notices a new rate within this time.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace(Mutex<Throttle>);

impl Pace {
    pub fn set_rate(&self, rate: Option<u64>) {
        self.0.lock().set_rate(rate, platform::now());
    }

    /// Waits until the bytes before these are paid for.
    pub async fn admit(&self, bytes: usize) {
        loop {
            let delay = {
                let (mut throttle, now) = (self.0.lock(), platform::now());
                match throttle.delay(now) {
                    Duration::ZERO => return throttle.spend(bytes, now),
                    delay => delay,
                }
            };
            sleep(delay.min(LONGEST_SLEEP)).await;
        }
    }
}
