//! Summaries of samples.

/// The value below which `fraction` of the samples lie.
pub fn quantile(samples: &[f64], fraction: f64) -> f64 {
    let mut samples = samples.to_vec();
    let rank = ((samples.len() - 1) as f64 * fraction).round() as usize;
    *samples.select_nth_unstable_by(rank, f64::total_cmp).1
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// The mean and its standard error.
pub fn mean_and_error(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
    (mean, (squares / (count - 1.0) / count).sqrt())
}

/// Measures every contender once a round, in a rotating order, so that drift favours none. Returns
/// each contender's samples.
pub fn interleave<T>(
    contenders: usize,
    rounds: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<Vec<T>>> {
    let mut samples: Vec<_> = (0..contenders).map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for index in 0..contenders {
            let contender = (index + round) % contenders;
            samples[contender].push(measure(contender)?);
        }
    }
    Ok(samples)
}

/// The median of each figure over the rounds.
pub fn medians<const FIGURES: usize>(rounds: &[[f64; FIGURES]]) -> [f64; FIGURES] {
    std::array::from_fn(|at| median(&rounds.iter().map(|round| round[at]).collect::<Vec<_>>()))
}
