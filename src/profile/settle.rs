//! Where startup ends: first on the overlay of all starts, then in each start.

/// A burst that begins this long after the last is not part of the boot.
pub const LONGEST_PAUSE_SECONDS: f64 = 300.0;
/// A later burst of this share of its height makes a burst a recurring one.
const RECURRENCE: f64 = 0.6;
/// A later burst under this share of the boot, in both height and work, is not worth waiting for.
const BLIP: f64 = 0.15;
/// An excess that is a boot in any single start, however noisy.
const UNMISTAKABLE: f64 = 0.75;

/// A stretch of age.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub from: f64,
    pub to: f64,
    /// CPU above the later level, as a multiple of that level.
    pub excess: f64,
    /// Memory has not settled by `to`.
    pub unsettled: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Boot {
    /// The age by which the typical start has settled.
    pub settled_by: f64,
    /// The excess that still counts as booting.
    threshold: f64,
    /// The highest excess that any start showed.
    peak: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    /// The best estimate of the boot's length.
    pub seconds: f64,
    /// The age of the first sample after it; steady state begins here.
    pub cut: f64,
}

impl Boot {
    /// `unready` is an age at which the typical start was not Ready yet.
    pub fn find(
        typical: &[Stretch],
        starts: usize,
        late_excess: f64,
        unready: f64,
        single_peak: f64,
    ) -> Self {
        // The median of more starts is less noisy.
        let noise = 1.0 / (starts.max(1) as f64).sqrt();
        let early_peak = peak(
            typical
                .iter()
                .take_while(|stretch| stretch.from <= unready + LONGEST_PAUSE_SECONDS),
        );
        let threshold = (0.1 * early_peak).clamp(0.12 + 0.18 * noise, UNMISTAKABLE);
        let is_busy = |stretch: &Stretch| stretch.excess > threshold || stretch.unsettled;

        let (mut settled_by, mut passed) = (0.0, 0);
        for episode in typical.chunk_by(|a, b| is_busy(a) == is_busy(b)) {
            let (is_first, height) = (passed == 0, peak(episode));
            passed += episode.len();
            let moves_memory = episode.iter().any(|stretch| stretch.unsettled);
            let is_blip = !is_first
                && height < BLIP * early_peak
                && work(episode) < BLIP * work(&typical[..passed]);
            if !moves_memory && (is_blip || height < threshold.max(0.25 + 0.45 * noise)) {
                continue;
            }
            let later = &typical[passed..];
            let recurs = later.is_empty()
                || (!moves_memory && peak(later).max(late_excess) >= RECURRENCE * height);
            let before_ready = episode[0].from <= unready;
            if !is_first
                && !before_ready
                && (recurs || episode[0].from - unready.max(settled_by) > LONGEST_PAUSE_SECONDS)
            {
                break;
            }
            settled_by = episode[episode.len() - 1].to;
        }
        Self {
            settled_by,
            threshold,
            peak: single_peak,
        }
    }

    /// The end of one start's boot. `unready` is its own.
    pub fn end(&self, own: &[Stretch], unready: f64) -> Option<End> {
        let mut last = None;
        for (index, stretch) in own.iter().enumerate() {
            let continues = last.map_or(index == 0, |last| last + 1 == index);
            let threshold = match stretch.from < self.settled_by.max(unready) {
                true => self.threshold,
                false if continues => UNMISTAKABLE,
                false => break,
            };
            if stretch.excess > threshold || stretch.unsettled {
                last = Some(index);
            }
        }
        let seconds = last
            .map_or(0.0, |index| self.end_within(own, index))
            .max(unready);
        let cut = own
            .iter()
            .find(|stretch| stretch.to >= seconds)
            .or(own.last())?
            .to;
        Some(End { seconds, cut })
    }

    /// A boot is a fixed amount of work, so the work in its last stretch tells how far into it the boot went.
    fn end_within(&self, own: &[Stretch], index: usize) -> f64 {
        let stretch = own[index];
        if stretch.unsettled {
            return own
                .get(index + 1)
                .map_or(stretch.to, |next| (stretch.to + next.to) / 2.0);
        }
        let pace = index
            .checked_sub(1)
            .map_or(self.peak, |before| own[before].excess)
            .max(stretch.excess);
        stretch.from + (stretch.to - stretch.from) * stretch.excess / pace
    }
}

fn work(stretches: &[Stretch]) -> f64 {
    stretches
        .iter()
        .map(|stretch| stretch.excess.max(0.0) * (stretch.to - stretch.from))
        .sum()
}

pub fn peak<'a>(stretches: impl IntoIterator<Item = &'a Stretch>) -> f64 {
    stretches
        .into_iter()
        .map(|stretch| stretch.excess)
        .fold(0.0, f64::max)
}
