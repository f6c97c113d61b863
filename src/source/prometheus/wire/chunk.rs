//! Prometheus's XOR chunk encoding.

use super::series::Sample;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a chunk is damaged")]
pub struct Damaged;

/// Appends the chunk's samples, without stale markers and other values that are not numbers.
pub fn decode(data: &[u8], samples: &mut Vec<Sample>) -> Result<(), Damaged> {
    let mut bits = Bits { data, position: 0 };
    let count = bits.take(16);
    let (mut time, mut delta, mut value) = (0i64, 0i64, 0u64);
    let (mut length, mut trailing) = (64, 0);
    for index in 0..count {
        match index {
            0 => {
                let zigzag = bits.varint()?;
                time = (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
                value = bits.take(64);
            }
            1 => delta = bits.varint()? as i64,
            _ => delta = delta.wrapping_add(bits.delta_of_delta()),
        }
        time = time.wrapping_add(delta);
        if index > 0 && bits.take(1) == 1 {
            if bits.take(1) == 1 {
                let window = bits.take(11) as u32;
                length = if window & 63 == 0 { 64 } else { window & 63 };
                trailing = 64u32.checked_sub((window >> 6) + length).ok_or(Damaged)?;
            }
            value ^= bits.take(length) << trailing;
        }
        if bits.position > data.len() * 8 {
            return Err(Damaged);
        }
        if f64::from_bits(value).is_finite() {
            samples.push((time as f64 / 1000.0, f64::from_bits(value)));
        }
    }
    if data.len() < 2 { Err(Damaged) } else { Ok(()) }
}

/// Reads zeros past the end; `decode` checks the position once a sample.
struct Bits<'a> {
    data: &'a [u8],
    position: usize,
}

impl Bits<'_> {
    /// The next 57 bits or more, at the top of the word.
    #[inline(always)]
    fn peek(&self) -> u64 {
        let rest = self.data.get(self.position / 8..).unwrap_or_default();
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        u64::from_be_bytes(word) << (self.position % 8)
    }

    /// From 1 to 64 bits.
    #[inline(always)]
    fn take(&mut self, count: u32) -> u64 {
        if count > 57 {
            return self.take_short(32) << (count - 32) | self.take_short(count - 32);
        }
        self.take_short(count)
    }

    #[inline(always)]
    fn take_short(&mut self, count: u32) -> u64 {
        let bits = self.peek() >> (64 - count);
        self.position += count as usize;
        bits
    }

    fn varint(&mut self) -> Result<u64, Damaged> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(8);
            value |= (byte & 127) << shift;
            if byte < 128 {
                return Ok(value);
            }
        }
        Err(Damaged)
    }

    #[inline(always)]
    fn delta_of_delta(&mut self) -> i64 {
        let ones = self.peek().leading_ones().min(4) as usize;
        self.position += (ones + 1).min(4);
        match [0, 14, 17, 20, 64][ones] {
            0 => 0,
            64 => self.take(64) as i64,
            width => {
                let raw = self.take(width) as i64;
                if raw > 1 << (width - 1) {
                    raw - (1 << width)
                } else {
                    raw
                }
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn vector() -> Vec<u8> {
        hex::decode("000680a0abfef9623fe0000000000000904ed6165000613bffda7108003ce3508020").unwrap()
    }

    #[test]
    fn decodes_a_chunk_that_prometheus_wrote() {
        let mut samples = Vec::new();
        decode(&vector(), &mut samples).unwrap();
        let expected = [
            (0, 0.5),
            (10000, 1.5),
            (20000, 1.5),
            (38192, 2.25),
            (50000, 2.5),
            (120000, 40.0),
        ];
        assert_eq!(
            samples,
            expected
                .map(|(offset, value)| ((1_700_000_000_000i64 + offset) as f64 / 1000.0, value))
        );
    }

    #[test]
    fn refuses_every_truncation() {
        let whole = vector();
        for length in 0..whole.len() {
            assert_eq!(
                decode(&whole[..length], &mut Vec::new()),
                Err(Damaged),
                "{length} bytes"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn arbitrary_bytes_yield_at_most_four_samples_a_byte(data in prop::collection::vec(any::<u8>(), 0..200)) {
            let mut samples = Vec::new();
            let _ = decode(&data, &mut samples);
            prop_assert!(samples.len() <= 4 * data.len());
        }
    }
}
