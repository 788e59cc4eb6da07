//! Reading the output of `cloud-init status --long` (cloud-init: cmd/status.py, `print_status`).

#[derive(Debug, PartialEq)]
pub(super) enum Status {
    Unfinished,
    Done,
    /// Done, with these recoverable errors.
    Degraded(Vec<String>),
    /// `error` or `disabled`.
    Failed(String),
}

impl Status {
    pub fn parse(output: &str) -> Self {
        let field = |name: &str| {
            output
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        let status = field("status: ").unwrap_or_default();
        // For the sake of old scripts `status` says `done` also then; only cloud-init 23.4 put `degraded` there.
        let is_degraded = field("extended_status: ")
            .unwrap_or(status)
            .starts_with("degraded");
        match status {
            "error" | "disabled" => Self::Failed(status.to_owned()),
            "done" | "degraded done" if is_degraded => Self::degraded(output),
            "done" => Self::Done,
            _ => Self::Unfinished,
        }
    }

    fn degraded(output: &str) -> Self {
        let section = output
            .lines()
            .skip_while(|line| !line.starts_with("recoverable_errors:"));
        let mut problems: Vec<String> = Vec::new();
        for problem in section.filter_map(|line| line.strip_prefix("\t- ")) {
            if !problems.iter().any(|known| known == problem) {
                problems.push(problem.to_owned());
            }
        }
        if problems.is_empty() {
            return Self::Degraded(vec!["it gives no reason".to_owned()]);
        }
        problems.retain(|problem| !is_about_pves_user_key(problem));
        if problems.is_empty() {
            Self::Done
        } else {
            Self::Degraded(problems)
        }
    }
}

/// PVE writes `ciuser` as `user: NAME`, which cloud-init has deprecated, so every such guest is degraded. Nobody
/// can act on that. cloud-init says it in two ways: as it reads the users, and as it checks the schema.
fn is_about_pves_user_key(problem: &str) -> bool {
    if problem.starts_with("'user' of type string is deprecated") {
        return true;
    }
    // This one message lists all of the deprecated keys, each as `KEY:  Deprecated in ...`.
    let keys = problem
        .strip_prefix("Deprecated cloud-config provided:")
        .map(str::trim_start);
    keys.is_some_and(|keys| keys.starts_with("user:") && keys.matches("Deprecated in").count() <= 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn degraded(problems: &[&str]) -> Status {
        let list: String = problems
            .iter()
            .map(|problem| format!("\t- {problem}\n"))
            .collect();
        Status::parse(&format!(
            "status: done\nextended_status: degraded done\nerrors: []\nrecoverable_errors:\nDEPRECATED:\n{list}"
        ))
    }

    #[test]
    fn only_the_deprecation_that_pve_causes_is_passed_over() {
        let user = "Deprecated cloud-config provided: user:  Deprecated in version 22.2. Use **users** instead.";
        assert_eq!(
            degraded(&[user, "'user' of type string is deprecated in 22.2"]),
            Status::Done
        );
        let both = format!("{user}, apt_update:  Deprecated in version 22.2.");
        assert_eq!(
            degraded(&[&both, &both]),
            Status::Degraded(vec![both.clone()])
        );
    }
}
