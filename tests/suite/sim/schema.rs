//! Checks requests against `../shared/pve-api/`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::sync::{Once, OnceLock};

use pvbook_sim::{Request, Version};
use serde_json::{Map, Value, json};

/// The releases that have a schema. One without is held against the next that has, or the last.
pub const RELEASES: [&str; 4] = ["7.4", "8.0", "8.4", "9.1"];

/// The booleans that 9.2, which has no schema here, has added (pve-access-control 9.1.0, `API2/User.pm`).
const NEW_IN_9_2: [(&str, &str); 1] =
    [("PUT /access/users/{userid}/token/{tokenid}", "regenerate")];

pub struct Schema {
    /// The method, then the path's segments, with the endpoint's parameters.
    endpoints: Vec<(Vec<String>, Map<String, Value>)>,
}

/// Fails the test if a request does not fit the schema of that version. Those that the simulator itself
/// turned down as malformed are passed over, since tests send some on purpose and see the refusal.
/// Where `../shared` is absent, it says once that the check is skipped.
#[track_caller]
pub fn assert_requests_fit_schema(version: Version, requests: &[Request]) {
    let Some(schema) = Schema::of(version) else {
        static REPORTED: Once = Once::new();
        // Not `eprintln!`, whose output the test harness hides for a test that passes.
        let notice =
            b"\nSKIPPED: requests are not checked against PVE's API schema, as ../shared is absent\n";
        return REPORTED.call_once(|| std::io::stderr().write_all(notice).unwrap());
    };
    let accepted = requests
        .iter()
        .filter(|request| request.ran || !matches!(request.status, Some(400 | 501)));
    let problems: BTreeSet<String> = accepted
        .flat_map(|request| schema.problems(request))
        .collect();
    assert!(
        problems.is_empty(),
        "requests that the API of Proxmox VE {version} does not define: {problems:#?}"
    );
}

impl Schema {
    pub fn of(version: Version) -> Option<&'static Self> {
        static LOADED: [OnceLock<Option<Schema>>; 5] = [const { OnceLock::new() }; 5];
        let index = RELEASES
            .iter()
            .position(|release| version <= release.parse().unwrap())
            .unwrap_or(RELEASES.len());
        let load = || match RELEASES.get(index) {
            Some(release) => Self::load(release, &[]),
            None => Self::load("9.1", &NEW_IN_9_2),
        };
        LOADED[index].get_or_init(load).as_ref()
    }

    fn load(release: &str, added: &[(&str, &str)]) -> Option<Self> {
        let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
        let text = shared
            .exists()
            .then(|| std::fs::read(shared.join(format!("pve-api/{release}.json"))).unwrap())?;
        let endpoints = serde_json::from_slice::<Map<String, Value>>(&text)
            .unwrap()
            .into_iter()
            .map(|(key, spec)| {
                let mut params = spec["parameters"]["properties"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default();
                for (_, name) in added.iter().filter(|(endpoint, _)| *endpoint == key) {
                    params.insert(
                        (*name).to_owned(),
                        json!({"type": "boolean", "optional": 1}),
                    );
                }
                (
                    key.split([' ', '/'])
                        .filter(|part| !part.is_empty())
                        .map(String::from)
                        .collect(),
                    params,
                )
            });
        Some(Self {
            endpoints: endpoints.collect(),
        })
    }

    /// Each endpoint's method, path and parameters.
    pub fn endpoints(&self) -> impl Iterator<Item = (&str, String, &Map<String, Value>)> {
        self.endpoints.iter().map(|(parts, params)| {
            (
                parts[0].as_str(),
                format!("/{}", parts[1..].join("/")),
                params,
            )
        })
    }

    pub fn problems(&self, request: &Request) -> Vec<String> {
        let parts: Vec<&str> = [request.method.as_str()]
            .into_iter()
            .chain(request.path.split('/'))
            .filter(|p| !p.is_empty())
            .collect();
        let fits = |template: &[String]| {
            // A volume id or a network may contain slashes.
            let open = template
                .last()
                .is_some_and(|last| last == "{volume}" || last == "{cidr}")
                && parts.len() > template.len();
            (open || template.len() == parts.len())
                && template
                    .iter()
                    .zip(&parts)
                    .all(|(wanted, part)| wanted == part || wanted.starts_with('{'))
        };
        let wildcards =
            |template: &[String]| template.iter().filter(|part| part.starts_with('{')).count();
        let found = self
            .endpoints
            .iter()
            .filter(|(template, _)| fits(template))
            .min_by_key(|(t, _)| wildcards(t));
        let problems = match found {
            None => vec!["no such endpoint".to_owned()],
            Some((template, params)) => {
                let in_path = template.iter().zip(&parts).filter_map(|(name, part)| {
                    Some((name.strip_prefix('{')?.strip_suffix('}')?, *part))
                });
                let given: Vec<_> = in_path
                    .chain(
                        request
                            .params
                            .iter()
                            .map(|(key, value)| (key.as_str(), value.as_str())),
                    )
                    .collect();
                check_object(params, &given)
            }
        };
        problems
            .iter()
            .map(|problem| format!("{} {}: {problem}", request.method, request.path))
            .collect()
    }
}

fn is_set(flag: &Value) -> bool {
    *flag == 1 || *flag == "1"
}

fn check_object(specs: &Map<String, Value>, given: &[(&str, &str)]) -> Vec<String> {
    let mut problems = Vec::new();
    let mut present = BTreeSet::new();
    for (key, value) in given {
        let numbered = || format!("{}[n]", key.trim_end_matches(|c: char| c.is_ascii_digit()));
        let Some(spec) = specs.get(*key).or_else(|| {
            specs
                .get(&numbered())
                .filter(|_| key.ends_with(char::is_numeric))
        }) else {
            problems.push(format!("`{key}` is not a parameter"));
            continue;
        };
        present.extend(
            [
                Some(*key),
                spec["alias"].as_str(),
                spec["keyAlias"].as_str(),
            ]
            .into_iter()
            .flatten(),
        );
        problems.extend(
            check_value(spec, value)
                .into_iter()
                .map(|problem| format!("`{key}`: {problem}")),
        );
        if let Some(other) = spec["requires"]
            .as_str()
            .filter(|other| !given.iter().any(|(key, _)| key == other))
        {
            problems.push(format!("`{key}` needs `{other}`"));
        }
    }
    let required = specs
        .iter()
        .filter(|(_, spec)| !is_set(&spec["optional"]) && spec["alias"].is_null());
    problems.extend(
        required
            .filter(|(key, _)| !present.contains(key.as_str()))
            .map(|(key, _)| format!("`{key}` is missing")),
    );
    problems
}

fn check_value(spec: &Value, value: &str) -> Vec<String> {
    if let Some(format) = spec["format"].as_object() {
        let default_key = format
            .iter()
            .find(|(_, spec)| is_set(&spec["default_key"]))
            .map_or("", |(key, _)| key);
        let parts = value.split(',').filter(|part| !part.trim().is_empty());
        let pairs = parts
            .map(|part| part.split_once('=').unwrap_or((default_key, part)))
            .map(|(key, value)| {
                // Only inside a property string may a boolean be a word.
                let word = ["on", "off", "yes", "no", "true", "false"]
                    .contains(&value.to_lowercase().as_str());
                (
                    key,
                    if word
                        && format
                            .get(key)
                            .is_some_and(|spec| spec["type"] == "boolean")
                    {
                        "1"
                    } else {
                        value
                    },
                )
            });
        return check_object(format, &pairs.collect::<Vec<_>>());
    }
    let limit = |name: &str| {
        spec[name]
            .as_f64()
            .or_else(|| spec[name].as_str()?.parse().ok())
    };
    let number = value.parse::<f64>().ok();
    let typed = match spec["type"].as_str() {
        Some("boolean") => matches!(value, "0" | "1"),
        Some("integer") => value.parse::<i64>().is_ok(),
        Some("number") => number.is_some(),
        _ => true,
    };
    let unmatched = |pattern: &str| {
        let pattern = pattern
            .replace("(?^:", "(?:")
            .replace("(?^i:", "(?i:")
            .replace(r"\d", "[0-9]");
        fancy_regex::Regex::new(&format!("^(?:{pattern})$"))
            .is_ok_and(|regex| !regex.is_match(value).unwrap())
    };
    let faults = [
        (!typed, "has the wrong type"),
        (
            spec["enum"]
                .as_array()
                .is_some_and(|known| !known.iter().any(|k| k == value)),
            "is not in the enumeration",
        ),
        (
            number
                .zip(limit("minimum"))
                .is_some_and(|(n, least)| n < least),
            "is too small",
        ),
        (
            number
                .zip(limit("maximum"))
                .is_some_and(|(n, most)| n > most),
            "is too large",
        ),
        (
            limit("maxLength").is_some_and(|most| value.chars().count() as f64 > most),
            "is too long",
        ),
        (
            spec["pattern"].as_str().is_some_and(unmatched),
            "does not match the pattern",
        ),
    ];
    faults
        .iter()
        .filter(|(found, _)| *found)
        .map(|(_, fault)| format!("'{value}' {fault}"))
        .collect()
}
