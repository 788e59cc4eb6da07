//! How often each module was tried and how it ended, so that the test cannot pass by failing or by shrugging.

use std::collections::BTreeMap;
use std::fmt;

use super::compare::{generalised, tasks};
use super::trial::Trial;

#[derive(Clone, Copy, Default)]
pub struct ModuleCounts {
    pub planned: u32,
    pub undetermined: u32,
    pub failed: u32,
    pub changed_in_run: u32,
    pub changed_in_both: u32,
}

#[derive(Default)]
pub struct Counts {
    pub playbooks: u32,
    pub modules: BTreeMap<String, ModuleCounts>,
    /// How often each module failed, or was undetermined, for each reason, which shows whether its generator aims well.
    reasons: BTreeMap<String, BTreeMap<String, u32>>,
}

impl Counts {
    pub fn add(&mut self, trial: &Trial) {
        self.playbooks += 1;
        let ran = tasks(&trial.run);
        for (place, plan) in tasks(&trial.plan) {
            let module = plan["module"].as_str().unwrap().to_owned();
            if plan["status"] == "failed" || plan["status"] == "undetermined" {
                let message = generalised(plan["result"]["msg"].as_str().unwrap_or_default());
                let reasons = self.reasons.entry(module.clone()).or_default();
                *reasons.entry(message).or_default() += 1;
            }
            let counts = self.modules.entry(module).or_default();
            let has_changed = ran
                .get(&place)
                .is_some_and(|run| run["status"] == "changed");
            counts.planned += 1;
            counts.undetermined += u32::from(plan["status"] == "undetermined");
            counts.failed += u32::from(plan["status"] == "failed");
            counts.changed_in_run += u32::from(has_changed);
            counts.changed_in_both += u32::from(has_changed && plan["status"] == "changed");
        }
    }

    pub fn of(&self, module: &str) -> ModuleCounts {
        self.modules.get(module).copied().unwrap_or_default()
    }

    pub fn sum(&self, count: fn(&ModuleCounts) -> u32) -> u32 {
        self.modules.values().map(count).sum()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:30}   tasks changed  failed undetermined  commonest reason",
            "module"
        )?;
        for (module, counts) in &self.modules {
            let ModuleCounts {
                planned,
                changed_in_run,
                failed,
                undetermined,
                ..
            } = counts;
            let reasons = self.reasons.get(module).into_iter().flatten();
            let commonest = reasons.max_by_key(|(_, count)| **count);
            let commonest = commonest.map_or("", |(message, _)| message);
            writeln!(
                f,
                "{module:30} {planned:7} {changed_in_run:7} {failed:7} {undetermined:12}  {commonest}"
            )?;
        }
        let (tasks, undetermined) = (self.sum(|of| of.planned), self.sum(|of| of.undetermined));
        write!(
            f,
            "{} playbooks, {} modules, {tasks} tasks: {} changed, {} failed, {undetermined} undetermined ({:.1}%)",
            self.playbooks,
            self.modules.len(),
            self.sum(|of| of.changed_in_run),
            self.sum(|of| of.failed),
            100.0 * f64::from(undetermined) / f64::from(tasks),
        )
    }
}
