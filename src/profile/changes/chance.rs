//! Whether more trouble afterwards could be chance.

use crate::model::time::MINUTE;

/// Exits this close together have one cause, such as a database that was down.
const EPISODE_SECONDS: f64 = 30.0 * MINUTE;

/// `times` are in order.
pub fn episodes(times: impl IntoIterator<Item = f64>) -> usize {
    let mut began = f64::MIN;
    let begins_one = |time: &f64| {
        let is_new = *time - began > EPISODE_SECONDS;
        began = if is_new { *time } else { began };
        is_new
    };
    times.into_iter().filter(begins_one).count()
}

/// The probability of at least this many events afterwards, were their rate the same on both sides.
/// Each side has its count and its exposure.
pub fn of_as_many([(before, earlier), (after, later)]: [(usize, f64); 2]) -> f64 {
    if after == 0 || earlier <= 0.0 {
        return 1.0;
    }
    let (total, share) = (
        before + after,
        (later / (earlier + later)).clamp(1e-9, 1.0 - 1e-9),
    );
    // The binomial distribution from its top down, in logarithms, which do not underflow.
    let (mut term, mut sum) = (total as f64 * share.ln(), 0.0);
    for count in (after..=total).rev() {
        sum += term.exp();
        term += (count as f64 / (total - count + 1) as f64 * (1.0 - share) / share).ln();
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_is_the_binomial_distributions() {
        for (sides, expected) in [
            ([(0, 1.0), (3, 1.0)], 0.125),
            ([(2, 1.0), (2, 1.0)], 11.0 / 16.0),
            ([(1, 3.0), (1, 1.0)], 7.0 / 16.0),
        ] {
            assert!((of_as_many(sides) - expected).abs() < 1e-9, "{sides:?}");
        }
        assert!((0.45..0.55).contains(&of_as_many([(2000, 1.0), (2000, 1.0)])));
    }
}
