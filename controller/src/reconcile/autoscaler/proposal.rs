//! How many replicas one metric calls for.

/// How far a metric may be from its target, as a fraction, before anything is done.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Tolerance {
    pub up: f64,
    pub down: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// In percent of the pods' requests.
    Utilization(u64),
    Average(u64),
}

/// Amounts are millicores or bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Sample {
    pub request: u64,
    pub reading: Reading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Used(u64),
    /// It takes no load yet.
    Unready,
    /// It may be running, and its device has not said what it uses.
    Missing,
    /// Its device is away, and it no longer counts as a replica.
    WrittenOff,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Proposal {
    pub replicas: u32,
    pub average: u64,
    /// In percent, where the pods have requests.
    pub utilization: Option<u64>,
}

/// `None` without any figure. With 3 pods at 90% against a target of 60%, it is 3 × 90 / 60, or 5.
pub(super) fn propose(
    target: Target,
    tolerance: Tolerance,
    current: u32,
    samples: &[Sample],
) -> Option<Proposal> {
    let used = |sample: &Sample| {
        if let Reading::Used(amount) = sample.reading { Some(amount) } else { None }
    };
    let measured: Vec<&Sample> = samples.iter().filter(|sample| used(sample).is_some()).collect();
    let total = samples.iter().filter_map(used).fold(0, u64::saturating_add);
    let average = total.checked_div(measured.len() as u64)?;
    let requested =
        |pods: &[&Sample]| pods.iter().fold(0, |sum, pod| pod.request.saturating_add(sum));
    let ratio = |pods: &[&Sample]| match target {
        Target::Utilization(percent) => {
            total as f64 * 100.0 / (requested(pods) as f64 * percent as f64)
        }
        Target::Average(amount) => total as f64 / (pods.len() as f64 * amount as f64),
    };
    // The margin keeps 2.0000000000000004 from becoming 3.
    let needed = |pods: &[&Sample]| (ratio(pods) * pods.len() as f64 - 1e-9).ceil() as u32;
    let has = |reading| samples.iter().any(|sample| sample.reading == reading);
    let is_blind =
        has(Reading::Missing) || (has(Reading::WrittenOff) && measured.len() < current as usize);
    // To scale up, the pods without figures are taken to use nothing.
    let counted: Vec<&Sample> =
        samples.iter().filter(|sample| sample.reading != Reading::WrittenOff).collect();
    let replicas = if ratio(&counted) > 1.0 + tolerance.up {
        needed(&counted).max(current)
    } else if ratio(&measured) < 1.0 - tolerance.down && !is_blind {
        needed(&measured).min(current)
    } else {
        current
    };
    Some(Proposal {
        replicas,
        average,
        utilization: total.saturating_mul(100).checked_div(requested(&measured)),
    })
}

#[cfg(test)]
mod tests {
    use super::Reading::*;
    use super::*;

    const TENTH: Tolerance = Tolerance { up: 0.1, down: 0.1 };

    fn replicas(target: Target, current: u32, readings: &[Reading]) -> Option<u32> {
        let samples: Vec<_> =
            readings.iter().map(|&reading| Sample { request: 100, reading }).collect();
        propose(target, TENTH, current, &samples).map(|proposal| proposal.replicas)
    }

    #[test]
    fn proposals() {
        for (name, current, readings, expected) in [
            ("up in proportion", 3, &[Used(90); 3][..], Some(5)),
            ("down in proportion", 4, &[Used(30); 4], Some(2)),
            ("within the tolerance", 2, &[Used(65), Used(66)], Some(2)),
            ("just past it", 2, &[Used(67), Used(66)], Some(3)),
            (
                "pods that are starting will take load",
                4,
                &[Used(120), Used(120), Unready, Unready],
                Some(4),
            ),
            ("unless they are not enough", 3, &[Used(200), Used(200), Unready], Some(7)),
            (
                "pods with no room do not hold it up",
                4,
                &[Used(30), Unready, Unready, Unready],
                Some(1),
            ),
            ("a silent pod forbids a scale-down", 3, &[Used(0), Used(0), Missing], Some(3)),
            ("so does one that nothing replaces", 2, &[Used(0), WrittenOff, Unready], Some(2)),
            ("but not one that is replaced", 2, &[Used(10), Used(10), WrittenOff], Some(1)),
            ("no figures, no opinion", 2, &[Missing, Unready], None),
        ] {
            assert_eq!(replicas(Target::Utilization(60), current, readings), expected, "{name}");
            assert_eq!(replicas(Target::Average(60), current, readings), expected, "{name}");
        }
    }

    #[test]
    fn losing_a_figure_never_causes_a_scale_down() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let current = rng.u32(1..10);
            let mut readings: Vec<_> = (0..current).map(|_| Used(rng.u64(..200))).collect();
            readings[rng.usize(..current as usize)] = if rng.bool() { Missing } else { WrittenOff };
            let proposed = replicas(Target::Utilization(rng.u64(1..150)), current, &readings);
            assert!(proposed.is_none_or(|replicas| replicas >= current), "seed {seed}");
        }
    }
}
