//! Which restore points are kept.

use wire::tiering::PointId;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// The points that go, among all in their order. The last hour's stay, one an hour for a day, and then one a day. The
/// newest always stays, and one that an operator asked for stays for all of `retention_ms`.
pub fn surplus(points: &[PointId], now_ms: i64, retention_ms: i64) -> Vec<PointId> {
    let Some((_, older)) = points.split_last() else { return Vec::new() };
    let mut last_kept_ms = None::<i64>;
    let is_surplus = |point: &&PointId| {
        let age_ms = now_ms - point.time_ms;
        let slot_ms = if age_ms > DAY_MS { DAY_MS } else { HOUR_MS };
        // The first of a slot stays, so that the choice does not change as the points age.
        let is_repeat =
            age_ms > HOUR_MS && last_kept_ms.is_some_and(|kept| kept / slot_ms == point.time_ms / slot_ms);
        let goes = age_ms > retention_ms || is_repeat && !point.is_manual;
        if !goes {
            last_kept_ms = Some(point.time_ms);
        }
        goes
    };
    older.iter().filter(is_surplus).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fortnight_of_points_thins_out_to_a_week_of_ever_wider_steps() {
        let (mut points, manual_ms) = (Vec::new(), 10 * DAY_MS + 5 * 60_000);
        for time_ms in (0..=14 * DAY_MS + HOUR_MS * 12).step_by(60_000) {
            points.push(PointId { time_ms, is_manual: time_ms == manual_ms, ..PointId::default() });
            let gone = surplus(&points, time_ms, 7 * DAY_MS);
            points.retain(|point| !gone.contains(point));
        }
        let now_ms = points.last().unwrap().time_ms;
        let within = |span_ms| points.iter().filter(|point| now_ms - point.time_ms <= span_ms).count();
        assert_eq!([HOUR_MS, DAY_MS, 7 * DAY_MS].map(within), [61, 61 + 23, 61 + 23 + 6 + 1]);
        assert_eq!(points.len(), within(7 * DAY_MS));
        assert!(points.iter().any(|point| point.time_ms == manual_ms));
        assert_eq!(surplus(&points, i64::MAX, 1).len(), points.len() - 1);
    }
}
