//! `--timeline`: one HTML page, with no script and nothing to fetch, that charts each host's tasks and waits.

use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexMap;

use super::Recap;
use super::markup::escape;
use super::text::{count, duration};
use super::timing::{Pause, Step, Timing};

const LANE_HEIGHT: usize = 20;

#[derive(Default)]
struct Row {
    bars: String,
    /// When each lane is free again. Tasks of one host that overlap get a lane each.
    lanes: Vec<Duration>,
}

struct Chart<'a> {
    total: Duration,
    rows: IndexMap<&'a str, Row>,
    /// A task's name as first seen, by its location. The index gives its colour.
    tasks: IndexMap<&'a str, &'a str>,
}

pub(super) fn page(title: &str, recap: &Recap, timing: &Timing, total: Duration) -> String {
    let rows = recap
        .hosts
        .keys()
        .map(|host| (&**host, Row::default()))
        .collect();
    let mut chart = Chart {
        total: total.max(Duration::from_millis(1)),
        rows,
        tasks: IndexMap::new(),
    };
    let critical: HashSet<usize> = timing.critical_path().into_iter().collect();
    for (host, hold) in timing.holds.iter().flatten() {
        chart.add_pause(host, hold, 0, "held");
    }
    let mut steps: Vec<_> = timing.steps.iter().enumerate().collect();
    steps.sort_by_key(|(_, step)| step.start);
    for (index, step) in steps {
        chart.add_step(step, critical.contains(&index));
    }
    let waits: Vec<_> = timing
        .waits
        .iter()
        .map(|(limit, time)| format!("{limit} {}", duration(*time)))
        .collect();
    let waits = if waits.is_empty() {
        String::new()
    } else {
        format!(" Waiting, summed over hosts: {}.", waits.join(", "))
    };
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>{title}</title>\n<style>\n{style}</style>\n\
         <h1>{title}</h1>\n<p>{hosts} in {took}.{waits} Point at a bar for its details.</p>\n{legend}{chart}</html>\n",
        title = escape(title),
        style = include_str!("timeline.css"),
        hosts = count(recap.hosts.len(), "host"),
        took = duration(total),
        legend = chart.legend(),
        chart = chart.html(),
    )
}

impl<'a> Chart<'a> {
    fn add_step(&mut self, step: &'a Step, critical: bool) {
        let entry = self
            .tasks
            .entry(step.task.location.as_deref().unwrap_or(&step.task.name));
        let hue = hue(entry.index());
        entry.or_insert(&step.task.name);
        let lanes = &mut self.rows.entry(&step.host).or_default().lanes;
        let lane = lanes
            .iter()
            .position(|free| *free <= step.start)
            .unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(lane + 1), Duration::ZERO);
        lanes[lane] = step.end;

        let kind = if step.status.is_failure() {
            "failed"
        } else {
            "task"
        };
        let class = if critical {
            format!("{kind} critical")
        } else {
            kind.into()
        };
        let label = format!(
            "{}: {}, {}",
            step.task.name,
            step.status.word(),
            duration(step.took())
        );
        let style = format!("{};--hue:{hue}", self.place(step.start, step.end, lane));
        self.add_bar(&step.host, &class, &style, &label);
        for pause in &step.pauses {
            self.add_pause(
                &step.host,
                pause,
                lane,
                if pause.wait.limit.is_empty() {
                    "state"
                } else {
                    "limit"
                },
            );
        }
    }

    fn add_pause(&mut self, host: &'a str, pause: &Pause, lane: usize, class: &str) {
        let limit = if pause.wait.limit.is_empty() {
            String::new()
        } else {
            format!(" ({})", pause.wait.limit)
        };
        let label = format!(
            "waited {} for {}{limit}",
            duration(pause.end - pause.start),
            pause.wait.what
        );
        self.add_bar(
            host,
            class,
            &self.place(pause.start, pause.end, lane),
            &label,
        );
    }

    fn add_bar(&mut self, host: &'a str, class: &str, style: &str, label: &str) {
        let bar = format!(
            r#"<i class="{class}" style="{style}" title="{}"></i>"#,
            escape(label)
        );
        self.rows.entry(host).or_default().bars.push_str(&bar);
    }

    fn percent(&self, time: Duration) -> f64 {
        100.0 * time.div_duration_f64(self.total)
    }

    fn place(&self, start: Duration, end: Duration, lane: usize) -> String {
        let left = self.percent(start);
        let width = self.percent(end - start);
        format!(
            "left:{left:.3}%;width:{width:.3}%;top:{}px",
            lane * LANE_HEIGHT + 2
        )
    }

    fn legend(&self) -> String {
        let tasks = self.tasks.values().enumerate().map(|(index, name)| {
            format!(
                r#"<span><i class="task" style="--hue:{}"></i>{}</span>"#,
                hue(index),
                escape(name)
            )
        });
        let marks = [
            ("limit", "waiting on a limit"),
            ("state", "waiting on a guest"),
            ("held", "waiting to start a task"),
            ("critical", "critical path"),
            ("failed", "failed"),
        ];
        let marks =
            marks.map(|(class, name)| format!(r#"<span><i class="{class}"></i>{name}</span>"#));
        [tasks.collect(), marks.concat()]
            .map(|keys: String| format!("<div class=\"legend\">{keys}</div>\n"))
            .concat()
    }

    fn html(&self) -> String {
        let round = (0..9).flat_map(|power| {
            [1, 2, 5].map(|digit| Duration::from_millis(digit * 10u64.pow(power)))
        });
        let tick = round
            .into_iter()
            .find(|tick| *tick * 12 >= self.total)
            .unwrap_or(self.total);
        let mut html = format!("<div style=\"--tick:{:.4}%\">\n", self.percent(tick));
        html.push_str(r#"<div class="row axis"><b>host</b><div class="track">"#);
        for time in (0..)
            .map(|n| tick * n)
            .take_while(|time| self.percent(*time) < 97.0)
        {
            html.push_str(&format!(
                r#"<span style="left:{:.3}%">{}</span>"#,
                self.percent(time),
                duration(time)
            ));
        }
        html.push_str("</div></div>\n");
        for (host, Row { bars, lanes }) in &self.rows {
            let host = escape(host);
            let height = lanes.len().max(1) * LANE_HEIGHT;
            html.push_str(&format!(
                "<div class=\"row\"><b title=\"{host}\">{host}</b>\
                 <div class=\"track\" style=\"height:{height}px\">{bars}</div></div>\n"
            ));
        }
        let longest = self
            .rows
            .keys()
            .map(|host| host.chars().count())
            .max()
            .unwrap_or_default();
        format!(
            "<div style=\"--names:{}ch\">{html}</div></div>\n",
            longest.max(8) + 2
        )
    }
}

/// Neighbours get distant hues, and none gets the red of a failure.
fn hue(index: usize) -> usize {
    30 + (180 + index * 113) % 290
}
