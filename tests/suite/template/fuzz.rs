//! Seeded fuzzing of the rewriting and of the filters, and the limits on a template's work.
//! `PVBOOK_FUZZ_SEED` picks other inputs.

use fastrand::Rng;

use super::render;
use crate::support::repository;

fn rng() -> Rng {
    Rng::with_seed(std::env::var("PVBOOK_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Fills each `N` with a number, `B` with a condition and `T` with statements, from a grammar
/// in which minijinja and Python agree.
fn grow(rng: &mut Rng, shape: &str, depth: u32) -> String {
    let part = |c: char| {
        let choices: &[&str] = match (c, depth) {
            ('N', 0) => &["n", "1", "2", "7"],
            ('B', 0) => &["true", "false", "(n is odd)"],
            ('T', 0) => &["a", " \"b\" ", "é\\u", "{ }"],
            ('N', _) => &[
                "N + N",
                "N - N",
                "N * 2",
                "(N)",
                "-(N)",
                "(N if B else N)",
                "(N if B else N if B else N)",
                "[N, N][1]",
                "{'k': N}.k",
                "(N)|abs",
                "[N, N, N][1:]|length",
                "(N or N)",
                "(N and N)",
                "(N, N)|first",
            ],
            ('B', _) => &[
                "N < N",
                "N == N",
                "N <= N <= N",
                "not B",
                "B and B",
                "B or B",
                "(B)",
                "N in [N, N]",
                "N not in [N]",
            ],
            ('T', _) => &[
                "TT",
                "{{ N }}",
                "{{- N -}} T",
                "{% if B %}T{% elif B %}T{% else %}T{% endif %}",
                "{% set n = N %}T",
                "{% for n in [N, N] if B %}T{{ loop.index }}{% else %}T{% endfor %}",
                "{% with n = N %}T{% endwith %}",
                "{% set s %}T{% endset %}{{ s }}",
                "{% filter upper %}T{% endfilter %}",
                "{# c #}T",
                "{{ (N) ~ 'x' }}",
                "{% macro m(n) %}T{% endmacro %}{{ m(N) }}",
                "{% raw %}{{ n }}{% endraw %}",
            ],
            _ => return c.to_string(),
        };
        let shape = pick(rng, choices);
        grow(rng, shape, depth.saturating_sub(1))
    };
    shape.chars().map(part).collect()
}

#[test]
fn rewriting_keeps_a_templates_meaning() {
    let mut rng = rng();
    let templates: Vec<String> = (0..300)
        .map(|_| grow(&mut rng, "<T|{{ N }}|{{ 1 if B else 0 }}>", 3))
        .collect();
    let plain = minijinja::Environment::new();
    for (template, outcome) in templates.iter().zip(render(&templates)) {
        let expected = plain
            .render_str(template, minijinja::context! { n => 5 })
            .unwrap();
        assert_eq!(outcome, Ok(expected.into()), "{template}");
    }
}

#[test]
fn damaged_templates_never_crash() {
    const JUNK: &[&str] = &[
        "{{",
        "}}",
        "{%",
        "%}",
        "(",
        ")",
        "[",
        "]",
        "'",
        "\"",
        "\\",
        "|",
        ".",
        ",",
        "-",
        "é",
        "😀",
        " not ",
        " if ",
        "0",
        "-1",
        "''",
        "none",
        "[]",
        "{}",
        "nope",
        "omit",
        "9223372036854775807",
        "170141183460469231731687303715884105727",
        "1e999",
        "hostvars",
    ];
    let read = |name: &str| {
        std::fs::read_to_string(repository(&format!(
            "tests/suite/template/cases/{name}.txt"
        )))
        .unwrap()
    };
    // The lookups are left out, as a damaged one could run or write anything.
    let tables = ["language", "methods", "filters", "tests", "addresses"].map(read);
    let seeds: Vec<&str> = tables
        .iter()
        .flat_map(|table| table.lines())
        .filter_map(|line| line.split("  ==> ").next())
        .collect();
    let mut rng = rng();
    let damaged = |_| {
        let seed = pick(&mut rng, &seeds);
        let text: String = seed
            .strip_prefix("text: ")
            .map_or(format!("{{{{ {seed} }}}}"), |text| {
                serde_json::from_str(text).unwrap()
            });
        let chars: Vec<char> = text.chars().collect();
        let mut words: Vec<String> = chars
            .chunk_by(|a, b| a.is_alphanumeric() && b.is_alphanumeric())
            .map(String::from_iter)
            .collect();
        let at = rng.usize(..words.len());
        words[at] = pick(&mut rng, JUNK).into();
        words.concat()
    };
    let templates: Vec<String> = (0..1500)
        .map(damaged)
        .filter(|text| !text.contains("password_hash"))
        .collect();
    let outcomes = render(&templates);
    assert!(outcomes.iter().any(Result::is_ok) && outcomes.iter().any(Result::is_err));
}

#[test]
fn runaway_templates_are_refused() {
    let chain = |start: &str, link: &str, end: &str| format!("{start}{}{end}", link.repeat(20_000));
    let nest = "{% set ns = namespace(x=[]) %}{% for i in range(20000) %}{% set ns.x = [ns.x] %}{% endfor %}";
    let cases = [
        ("{{ range(10 ** 12) }}".into(), "too much work"),
        ("{{ 'a' * 10 ** 12 }}".into(), "too much work"),
        ("{{ '%999999999999d' % 1 }}".into(), "too much work"),
        ("{{ range(9999) | product(repeat=9) }}".into(), "too much work"),
        (
            "{% set l = [1] * 100000 %}{% for a in l %}{% for b in l %}{% endfor %}{% endfor %}".into(),
            "too much work",
        ),
        (
            "{% set s = namespace(t='ab') %}{% for i in range(99) %}{% set s.t = s.t ~ s.t %}{% endfor %}"
                .into(),
            "too much work",
        ),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(), "recursion limit"),
        ("{% set l = [] %}{% set _ = l.append(l) %}{{ l }}".into(), "contains itself"),
        (format!("{nest}{{{{ ns.x | to_json }}}}"), "nests too deeply"),
        ("{{ 9 ** 999 }}".into(), "too large"),
        (chain("{{ ", "not ", "1 }}"), "too deeply"),
        (chain("{{ ", "(", "1 }}"), "too deeply"),
        (chain("{{ 1", " + 1", " }}"), "too deeply"),
        (chain("{{ n", ".a", " }}"), "too deeply"),
        (chain("{% if n %}", "{% elif n %}", "{% endif %}"), "too deeply"),
        (chain("", "{% for a in n %}", ""), "recursion limit"),
    ];
    let (templates, reasons): (Vec<String>, Vec<&str>) = cases.into_iter().unzip();
    for ((template, reason), outcome) in templates.iter().zip(reasons).zip(render(&templates)) {
        assert!(
            outcome.as_ref().is_err_and(|error| error.contains(reason)),
            "{template:.80} gave {outcome:?}"
        );
    }
}
