//! A JSON Schema of playbooks and task files. It is as lenient as the loader: any value may be a
//! template, and numbers, booleans and lists may be written as text.

use pvbook_converge::Spec;
use serde_json::{Map, Value as Json, json};

use crate::playbook::keywords::{self, KEYWORDS, Keyword, KeywordType, Places};
use crate::playbook::{DIRECTIVES, Directive};

type Properties = Map<String, Json>;

/// One definition a line, which keeps the file small and its diffs readable.
pub fn text(specs: &[&Spec]) -> String {
    let definitions: Vec<_> = definitions(specs)
        .iter()
        .map(|(name, schema)| format!("    {}: {schema}", json!(name)))
        .collect();
    let entry = json!({"anyOf": [refer("play"), refer("import_playbook"), refer("task")]});
    format!(
        "{{\n  \"$schema\": \"http://json-schema.org/draft-07/schema#\",\n  \
         \"title\": \"A pvbook playbook or task file\",\n  \"type\": [\"array\", \"null\"],\n  \
         \"items\": {entry},\n  \"definitions\": {{\n{}\n  }}\n}}\n",
        definitions.join(",\n")
    )
}

fn definitions(specs: &[&Spec]) -> Properties {
    let mut all = Properties::new();
    let mut task = keywords_of(keywords::TASK | keywords::BLOCK | keywords::HANDLER);
    let modules = specs
        .iter()
        .map(|spec| (spec.name, spec.aliases, spec.collections, module(spec)));
    let directives = DIRECTIVES
        .iter()
        .map(|it| (it.name, &[][..], &["ansible.builtin"][..], directive(it)));
    for (name, aliases, collections, schema) in modules.chain(directives) {
        let key = format!("module.{name}");
        for short in std::iter::once(&name).chain(aliases) {
            let qualified = collections
                .iter()
                .map(|collection| format!("{collection}.{short}"));
            task.extend(
                qualified
                    .chain([(*short).to_owned()])
                    .map(|name| (name, refer(&key))),
            );
        }
        all.insert(key, schema);
    }
    let closed = |properties: Properties| json!({"type": "object", "properties": properties, "additionalProperties": false});
    let with = |mut schema: Json, key: &str, value: Json| {
        schema[key] = value;
        schema
    };
    let mut import = keywords_of(keywords::IMPORT_PLAYBOOK);
    import.insert(
        "ansible.builtin.import_playbook".into(),
        json!({"type": "string"}),
    );
    // A qualified name may be a module that is left to Ansible.
    let others = json!({r"^with_\w+$": {}, r"^(?!ansible\.builtin\.)\w+\.\w+\.[\w.]+$": {}});
    all.extend(
        [
            (
                "play",
                with(
                    closed(keywords_of(keywords::PLAY)),
                    "required",
                    json!(["hosts"]),
                ),
            ),
            ("import_playbook", closed(import)),
            ("task", with(closed(task), "patternProperties", others)),
            (
                "role",
                json!({"type": ["string", "object"], "properties": keywords_of(keywords::ROLE)}),
            ),
            ("prompt", closed(keywords_of(keywords::PROMPT))),
            ("loop_control", closed(keywords_of(keywords::LOOP_CONTROL))),
            ("template", json!({"type": "string", "pattern": r"\{[{%]"})),
        ]
        .map(|(name, schema)| (name.to_owned(), schema)),
    );
    all
}

fn refer(name: &str) -> Json {
    json!({"$ref": format!("#/definitions/{name}")})
}

fn keywords_of(places: Places) -> Properties {
    let allowed = KEYWORDS
        .iter()
        .filter(|keyword| keyword.places & places != 0);
    allowed
        .map(|keyword| (keyword.name.to_owned(), keyword_schema(keyword)))
        .collect()
}

fn keyword_schema(keyword: &Keyword) -> Json {
    let list = |of| json!({"type": ["array", "null"], "items": refer(of)});
    let mut schema = match (keyword.name, keyword.takes) {
        ("always" | "block" | "handlers" | "post_tasks" | "pre_tasks" | "rescue" | "tasks", _) => {
            list("task")
        }
        ("roles", _) => list("role"),
        ("vars_prompt", _) => list("prompt"),
        ("loop_control", _) => json!({"allOf": [refer("loop_control")]}),
        (_, KeywordType::Flag) => lenient(&json!({"type": "boolean"})),
        (_, KeywordType::Count | KeywordType::Number) => lenient(&json!({"type": "number"})),
        (_, KeywordType::Text) => lenient(&json!({"type": "string"})),
        (_, KeywordType::Choice(choices)) => lenient(&json!({"enum": choices})),
        (_, KeywordType::Conditions) => json!({"type": ["string", "boolean", "array", "null"]}),
        (_, KeywordType::Other) => json!({}),
    };
    schema["description"] = keyword.about.into();
    schema
}

/// No argument is marked required, as it may come from `args` or `module_defaults`.
fn module(spec: &Spec) -> Json {
    let mut named = Properties::new();
    let mut numbered = Properties::new();
    for param in spec.params() {
        let schema = lenient(&param.schema);
        if param.numbered {
            numbered.insert(format!(r"^{}\d+$", param.name), schema);
        } else {
            named.extend(
                std::iter::once(&param.name)
                    .chain(&param.aliases)
                    .map(|name| (name.clone(), schema.clone())),
            );
        }
    }
    json!({
        "description": spec.schema().get("description").and_then(Json::as_str).unwrap_or_default(),
        "type": ["object", "string", "null"],
        "properties": named,
        "patternProperties": numbered,
        "additionalProperties": spec.is_open(),
    })
}

fn directive(directive: &Directive) -> Json {
    let argument =
        |(name, about): &(&str, &str)| ((*name).to_owned(), json!({"description": about}));
    let properties: Properties = directive.arguments.iter().map(argument).collect();
    json!({"description": directive.about, "type": ["object", "string"], "properties": properties, "additionalProperties": false})
}

/// Widens an argument's exact schema to all that a playbook may write for it.
fn lenient(exact: &Json) -> Json {
    let mut schema = Properties::new();
    for (key, value) in exact.as_object().into_iter().flatten() {
        let (key, value) = match (key.as_str(), value) {
            ("description" | "default", _) | ("additionalProperties", Json::Bool(_)) => {
                (key.as_str(), value.clone())
            }
            ("items" | "additionalProperties", _) => (key.as_str(), lenient(value)),
            ("properties" | "patternProperties", Json::Object(fields)) => (
                key.as_str(),
                fields
                    .iter()
                    .map(|(name, field)| (name.clone(), lenient(field)))
                    .collect(),
            ),
            ("anyOf" | "oneOf", Json::Array(branches)) => {
                ("anyOf", branches.iter().map(lenient).collect())
            }
            ("enum" | "const", _) => (
                "anyOf",
                json!([{key: value}, refer("template"), {"type": ["boolean", "null"]}]),
            ),
            ("type", _) => {
                let declared = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                let mut types = vec!["string", "number", "boolean", "null"];
                if declared.contains(&json!("array")) {
                    types.extend(["array", "object"]);
                } else if declared.contains(&json!("object")) {
                    types.push("object");
                }
                ("type", json!(types))
            }
            _ => continue,
        };
        schema.insert(key.to_owned(), value);
    }
    schema.into()
}
