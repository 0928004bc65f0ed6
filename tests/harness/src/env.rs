//! Sizes and seeds that long runs take from the environment.

/// The number in an environment variable, or `default` if it is unset or empty.
#[track_caller]
pub fn get_env_number(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => {
            text.parse().unwrap_or_else(|_| panic!("{name} is not a number: {text}"))
        }
        _ => default,
    }
}
