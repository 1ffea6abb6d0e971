//! Random values for tests. `message!` gives every structure a sample with all its fields filled.

use rand::Rng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::SmallRng;

use super::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, Records, TopicId, Uuid};

pub trait Sample {
    fn sample(random: &mut SmallRng) -> Self;
}

macro_rules! samples {
    ($random:ident; $($type:ty => $value:expr,)*) => {$(
        impl Sample for $type {
            fn sample($random: &mut SmallRng) -> Self {
                $value
            }
        }
    )*};
}

samples! { random;
    bool => random.random(),
    i8 => random.random(),
    i16 => random.random(),
    u16 => random.random(),
    i32 => random.random(),
    i64 => random.random(),
    f64 => random.random(),
    NodeId => Self(random.random_range(0..=i32::MAX)),
    LeaderEpoch => Self(random.random_range(0..=i32::MAX)),
    Offset => Self(random.random_range(0..=i64::MAX)),
    BrokerEpoch => Self(random.random_range(0..=i64::MAX)),
    ProducerId => Self(random.random_range(0..=i64::MAX)),
    // Codes without a name, which print as their number.
    ErrorCode => Self(random.random_range(1000..=i16::MAX)),
    Uuid => Self(random.random()),
    TopicId => Self(Uuid::sample(random)),
    bytes::Bytes => String::sample(random).into(),
    Records => Self::Memory(String::sample(random).into()),
    String => {
        // The longest needs a second byte for its compact length.
        let length = [0, 1, 5, 12, 130][random.random_range(0..5)];
        Alphanumeric.sample_string(random, length)
    },
}

impl<T: Sample> Sample for Option<T> {
    fn sample(random: &mut SmallRng) -> Self {
        random.random_ratio(3, 4).then(|| T::sample(random))
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(random: &mut SmallRng) -> Self {
        (0..random.random_range(0..4)).map(|_| T::sample(random)).collect()
    }
}
