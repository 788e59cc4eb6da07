//! "Did you mean".

/// The candidate that `typed` is most likely a slip for, if any is close.
pub fn did_you_mean<S: AsRef<str>>(
    typed: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    let fold = |name: &str| name.trim().to_lowercase().replace('-', "_");
    let wanted = fold(typed);
    if wanted.len() > 200 {
        return None;
    }
    let allowed = (wanted.chars().count() / 3).clamp(1, 3);
    let mut best: Option<(usize, S)> = None;
    for candidate in candidates {
        let folded = fold(candidate.as_ref());
        if candidate.as_ref() == typed || folded.len().abs_diff(wanted.len()) > 4 * allowed {
            continue;
        }
        let distance = strsim::osa_distance(&wanted, &folded);
        if distance <= allowed && best.as_ref().is_none_or(|(least, _)| distance < *least) {
            best = Some((distance, candidate));
        }
    }
    best.map(|(_, name)| name.as_ref().to_owned())
}
