//! The live view: overall progress, then what the busy hosts are doing, within a few lines.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexMap;
use regex::Regex;

use super::activity::Activity;
use super::text::{Text, Tone, count, one_line};
use crate::secrets;

const MOST_ROWS: usize = 16;
const BAR: usize = 20;

struct Row<'a> {
    host: &'a str,
    task: &'a str,
    doing: &'a str,
    percent: Option<f32>,
    waiting: bool,
    since: Duration,
}

pub(super) fn frame(
    activity: &Activity,
    now: Duration,
    (columns, lines): (usize, usize),
) -> Vec<String> {
    if let Some(hosts) = activity.checking {
        let checking = format!(
            "Checking the tasks of {} against the cluster",
            count(hosts, "host")
        );
        let line = Text::out()
            .add(Tone::Plain, &checking)
            .add(Tone::Dim, &format!("  {}", clock(now)))
            .take();
        return vec![String::new(), line];
    }
    if activity.play.hosts == 0 {
        return Vec::new();
    }
    // The last column is left free, as terminals differ on whether a full line wraps.
    let width = columns.saturating_sub(1).max(1);
    let room = lines.saturating_sub(4).min(MOST_ROWS);
    let rows = rows(activity);
    let mut frame = vec![String::new(), overall(activity, now)];
    let (mut shown, mut summaries): (Vec<&Row>, _) = (rows.iter().collect(), Vec::new());
    if rows.len() > room {
        shown.retain(|row| !row.waiting);
        summaries = waits(&rows, room / 3);
        let fit = room.saturating_sub(summaries.len() + 1);
        if shown.len() > fit {
            summaries.insert(0, format!("{} more at work", shown.len() - fit));
            shown.truncate(fit);
        }
    }
    let widest = |part: fn(&Row) -> usize, most| {
        shown
            .iter()
            .map(|row| part(row))
            .max()
            .unwrap_or(0)
            .min(most)
    };
    let widths = (
        widest(|row| row.host.len(), width / 4),
        widest(|row| row.task.len(), width / 3),
    );
    frame.extend(shown.iter().map(|row| line(row, widths, now)));
    frame.extend(
        summaries
            .iter()
            .map(|summary| Text::out().spaces(2).cell(Tone::Dim, summary, 0).take()),
    );
    frame.truncate(lines.saturating_sub(1));
    frame
        .iter()
        .map(|line| console::truncate_str(line, width, "…").into_owned())
        .collect()
}

fn rows(activity: &Activity) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for running in activity.running.values() {
        let (doing, percent) = match &running.wait {
            Some((wait, _)) => (&wait.what, None),
            None => (&running.doing, running.percent),
        };
        rows.push(Row {
            host: activity.play.short(&running.host),
            task: &running.task.name,
            doing,
            percent,
            waiting: running.wait.is_some(),
            since: running.start,
        });
    }
    for (host, (wait, since)) in &activity.held {
        rows.push(Row {
            host: activity.play.short(host),
            task: "",
            doing: &wait.what,
            percent: None,
            waiting: true,
            since: *since,
        });
    }
    rows
}

fn overall(activity: &Activity, now: Duration) -> String {
    let play = &activity.play;
    let by_tasks = play.finished * 100 / (play.hosts * play.tasks).max(1);
    // Includes add tasks as the play goes, so only the last host's end makes it 100.
    let percent = by_tasks
        .min(99)
        .max(play.done.len() * 100 / play.hosts)
        .min(100);
    let filled = percent * BAR / 100;
    let mut text = Text::out();
    text.add(Tone::Green, &"━".repeat(filled))
        .add(Tone::Dim, &"─".repeat(BAR - filled));
    text.add(Tone::Bold, &format!(" {percent:>3}%"));
    text.add(
        Tone::Plain,
        &format!(
            "  {} of {} done",
            play.done.len(),
            count(play.hosts, "host")
        ),
    );
    if !play.failed.is_empty() {
        text.add(Tone::Red, &format!(", {} failed", play.failed.len()));
    }
    text.add(Tone::Dim, &format!("  {}", clock(now))).take()
}

/// The most common waits, a line each.
fn waits(rows: &[Row], most: usize) -> Vec<String> {
    let mut groups: IndexMap<_, (usize, &str)> = IndexMap::new();
    for row in rows.iter().filter(|row| row.waiting) {
        groups
            .entry(without_guest(row.doing))
            .or_insert((0, row.doing))
            .0 += 1;
    }
    groups.sort_by(|_, a, _, b| b.0.cmp(&a.0));
    let listed = if groups.len() > most {
        most.saturating_sub(1)
    } else {
        most
    };
    let mut lines: Vec<String> = groups
        .iter()
        .take(listed)
        .map(|(general, &(hosts, first))| {
            let same = rows
                .iter()
                .filter(|row| row.waiting && row.doing == first)
                .count()
                == hosts;
            format!("{hosts} waiting for {}", if same { first } else { general })
        })
        .collect();
    match groups
        .values()
        .skip(listed)
        .map(|(hosts, _)| hosts)
        .sum::<usize>()
    {
        0 => {}
        rest => lines.push(format!("{rest} waiting for other things")),
    }
    lines
}

/// "the agent of VM 101 (web1)" becomes "the agent of their VM", so that such waits are counted together.
fn without_guest(wait: &str) -> Cow<'_, str> {
    static GUEST: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\b(VM|container) \d+( \(\S*\))?").ok());
    GUEST
        .as_ref()
        .map_or(wait.into(), |guest| guest.replace(wait, "their $1"))
}

/// Cuts the start of a name that is too long, as hosts mostly differ at the end.
fn tail(name: &str, width: usize) -> String {
    let excess = name.chars().count().saturating_sub(width);
    if excess == 0 {
        name.to_owned()
    } else {
        format!("…{}", name.chars().skip(excess + 1).collect::<String>())
    }
}

fn line(row: &Row, (host_width, task_width): (usize, usize), now: Duration) -> String {
    let fit = |text: &str, width| console::truncate_str(&one_line(text), width, "…").into_owned();
    let mut text = Text::out();
    text.spaces(2).cell(
        Tone::Bold,
        &fit(&tail(&secrets::redact(row.host), host_width), host_width),
        host_width,
    );
    text.add(Tone::Dim, &format!(" {:>5}", clock(now - row.since)));
    text.spaces(2)
        .cell(Tone::Plain, &fit(row.task, task_width), task_width)
        .spaces(2);
    if let Some(percent) = row.percent {
        text.add(Tone::Green, &format!("{percent:.0}% "));
    }
    if row.waiting {
        text.cell(Tone::Dim, &format!("waiting for {}", row.doing), 0)
            .take()
    } else if row.doing.eq_ignore_ascii_case(row.task) {
        text.take()
    } else {
        text.cell(Tone::Cyan, row.doing, 0).take()
    }
}

fn clock(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::Arc;

    use super::*;
    use crate::report::{Event, TaskInfo, TaskRunId, Wait};

    #[test]
    fn long_names_keep_their_ends_and_a_count_names_no_guest() {
        let hosts: Vec<Arc<str>> = (0..40)
            .map(|n| format!("k8s-worker-eu-central-{n:03}").into())
            .collect();
        let task = Rc::new(TaskInfo {
            name: "Start the VM".into(),
            ..TaskInfo::default()
        });
        let mut activity = Activity::default();
        let mut note = |event| activity.note(&event, Duration::ZERO);
        note(Event::PlayStarted {
            name: "fleet".into(),
            hosts: hosts.clone(),
            tasks: 5,
            lockstep: false,
        });
        for (host, n) in hosts.into_iter().zip(0..) {
            let unit = TaskRunId(n);
            let letter = char::from(b'a' + (n % 26) as u8);
            let what = format!("the guest agent of VM {} (db-{letter}) to answer", 100 + n);
            note(Event::TaskStarted {
                unit,
                host,
                task: task.clone(),
            });
            note(match n {
                0..2 => Event::Progress {
                    unit,
                    doing: "start the VM".into(),
                    percent: None,
                },
                _ => Event::Waiting {
                    unit,
                    wait: Wait { limit: "", what },
                },
            });
        }
        let screen =
            console::strip_ansi_codes(&frame(&activity, Duration::ZERO, (80, 24)).join("\n"))
                .into_owned();
        assert!(
            screen.contains("central-001") && !screen.contains("start the VM"),
            "{screen}"
        );
        assert!(
            screen.contains("38 waiting for the guest agent of their VM to answer"),
            "{screen}"
        );
    }

    #[test]
    fn five_hundred_hosts_fit_a_small_terminal() {
        let hosts: Vec<Arc<str>> = (0..500)
            .map(|n| format!("web-{n}.a-rather-long-name.example.com").into())
            .collect();
        let task = Rc::new(TaskInfo {
            name: "Clone\nthe 虚拟机 ".repeat(9),
            ..TaskInfo::default()
        });
        let mut activity = Activity::default();
        let mut note = |event| activity.note(&event, Duration::ZERO);
        note(Event::PlayStarted {
            name: "fleet".into(),
            hosts: hosts.clone(),
            tasks: 5,
            lockstep: false,
        });
        for (host, n) in hosts.into_iter().zip(0..) {
            let unit = TaskRunId(n);
            note(Event::TaskStarted {
                unit,
                host,
                task: task.clone(),
            });
            note(match n {
                0..20 => Event::Progress {
                    unit,
                    doing: "cloning".into(),
                    percent: Some(40.0),
                },
                _ => Event::Waiting {
                    unit,
                    wait: Wait {
                        limit: "pve_storage_limit",
                        what: "storage ceph".into(),
                    },
                },
            });
        }
        let frame = frame(&activity, Duration::from_secs(3), (80, 24));
        assert!(
            frame.len() < 24
                && frame
                    .iter()
                    .all(|line| console::measure_text_width(line) < 80),
            "{frame:#?}"
        );
        let screen = console::strip_ansi_codes(&frame.join("\n")).into_owned();
        assert_eq!(screen.lines().count(), frame.len());
        assert!(
            screen.contains("web-13 ") && !screen.contains("example"),
            "{screen}"
        );
        for text in [
            "0 of 500 hosts done",
            "40% cloning",
            "6 more at work",
            "480 waiting for storage ceph",
        ] {
            assert!(screen.contains(text), "{text} in\n{screen}");
        }
    }
}
