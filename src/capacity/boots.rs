//! How long boots take when they share a node's CPU with each other and with running pods.

use serde::Deserialize;

/// The kernel's smallest CPU weight, which a pod with no request gets.
const LEAST_REQUEST: f64 = 0.002;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Consumer {
    /// Its weight.
    pub request: f64,
    /// The cores that it takes when nothing holds it back but its own limit.
    pub cores: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Boot {
    pub consumer: Consumer,
    pub cpu_seconds: f64,
    /// The cores that it goes on using.
    pub then: f64,
}

/// The cores that each unit of request is worth: each gets that share, or what it wants if that is less.
fn level(cores: f64, consumers: &mut [Consumer]) -> f64 {
    let weight = |own: &Consumer| own.request.max(LEAST_REQUEST);
    consumers.sort_unstable_by(|a, b| (a.cores / weight(a)).total_cmp(&(b.cores / weight(b))));
    let (mut cores, mut weights) = (cores, consumers.iter().map(weight).sum::<f64>());
    for own in consumers {
        if own.cores / weight(own) > cores / weights {
            return cores / weights;
        }
        (cores, weights) = (cores - own.cores, weights - weight(own));
    }
    f64::INFINITY
}

/// The seconds until each of `boots` is done, when all begin together on a node with so many cores.
pub fn seconds(cores: f64, running: &[Consumer], boots: &[Boot]) -> Vec<f64> {
    let mut left = Vec::from_iter(boots.iter().map(|boot| {
        if boot.consumer.cores > 0.0 {
            boot.cpu_seconds
        } else {
            0.0
        }
    }));
    let (mut done, mut now) = (vec![0.0; boots.len()], 0.0);
    while left.iter().any(|work| *work > 0.0) {
        let wants = |(boot, left): (&Boot, &f64)| Consumer {
            cores: if *left > 0.0 {
                boot.consumer.cores
            } else {
                boot.then
            },
            ..boot.consumer
        };
        let level = level(
            cores,
            &mut Vec::from_iter(
                running
                    .iter()
                    .copied()
                    .chain(boots.iter().zip(&left).map(wants)),
            ),
        );
        let pace = |index: usize| {
            boots[index]
                .consumer
                .cores
                .min(level * boots[index].consumer.request.max(LEAST_REQUEST))
                .max(f64::EPSILON)
        };
        let booting = Vec::from_iter((0..boots.len()).filter(|index| left[*index] > 0.0));
        let step = booting
            .iter()
            .map(|index| left[*index] / pace(*index))
            .fold(f64::INFINITY, f64::min);
        now += step;
        for index in booting {
            let is_done = left[index] / pace(index) <= step * (1.0 + 1e-9);
            (left[index], done[index]) = (
                if is_done {
                    0.0
                } else {
                    left[index] - step * pace(index)
                },
                now,
            );
        }
    }
    done
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boot(request: f64, cores: f64, cpu_seconds: f64) -> Boot {
        Boot {
            consumer: Consumer { request, cores },
            cpu_seconds,
            then: 0.0,
        }
    }

    #[test]
    fn cpu_is_shared_by_request_and_what_one_leaves_goes_to_the_others() {
        let busy = Consumer {
            request: 1.5,
            cores: 2.0,
        };
        let rounded = |running: &[Consumer], boots: &[Boot]| {
            Vec::from_iter(seconds(2.0, running, boots).into_iter().map(f64::round))
        };
        assert_eq!(rounded(&[], &[boot(0.1, 1.0, 30.0)]), [30.0]);
        // A quarter of the weight gets a quarter of two cores.
        assert_eq!(rounded(&[busy], &[boot(0.5, 1.0, 30.0)]), [60.0]);
        // The neighbour wants only 1.25, which leaves 0.75.
        assert_eq!(
            rounded(
                &[Consumer {
                    cores: 1.25,
                    ..busy
                }],
                &[boot(0.5, 1.0, 30.0)]
            ),
            [40.0]
        );
        // 1.5 and 0.5 cores for 20 s, and then 20 CPU-seconds alone.
        assert_eq!(
            rounded(&[], &[boot(0.3, 2.0, 30.0), boot(0.1, 2.0, 30.0)]),
            [20.0, 30.0]
        );
    }
}
