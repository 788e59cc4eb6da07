use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use super::*;
use crate::source::Source;

fn read(text: &str) -> Result<Json, Diagnostic> {
    parse(&Source::new("test.yml", text)).map(|node| to_json(&node))
}

fn to_json(node: &Node) -> Json {
    match node.kind() {
        Kind::Null => Json::Null,
        Kind::Bool(flag) => json!(flag),
        Kind::Int(number) => json!(i64::try_from(*number).ok()),
        Kind::Float(number) => json!(number),
        Kind::Str(text) => json!(text),
        Kind::Unsafe(text) => json!({"unsafe": text}),
        Kind::Vault(text) => json!({"vault": text}),
        Kind::Seq(items) => items.iter().map(to_json).collect(),
        Kind::Map(map) => map
            .named()
            .map(|(name, _, value)| (name, to_json(value)))
            .collect(),
    }
}

#[test]
fn scalars_are_typed_as_in_yaml_1_1() {
    let typed = read("[yes, Off, 0644, 1_000, 21:00, 0x1f, 1.5, ~]").unwrap();
    assert_eq!(typed, json!([true, false, 420, 1000, 1260, 31, 1.5, null]));
    let text = read("[y, 0o17, 089, 1e3, 08:00, 'yes', !!str 1, 2026-01-02]").unwrap();
    assert_eq!(
        text,
        json!(["y", "0o17", "089", "1e3", "08:00", "yes", "1", "2026-01-02"])
    );
}

#[test]
fn an_exponent_makes_a_number_only_in_json() {
    assert_eq!(read(r#"{"a": 1e3}"#).unwrap(), json!({"a": 1000.0}));
    assert_eq!(
        read("{a: 1e3, b: inf}").unwrap(),
        json!({"a": "1e3", "b": "inf"})
    );
}

#[test]
fn a_non_breaking_space_is_refused_only_where_it_changes_the_shape() {
    for text in [
        "a:\n  b:\u{a0}1",
        "a:\u{a0}1\nb: 2",
        "a: 1\nb:\u{a0}2\nc: 3",
        "-\u{a0}a",
        "a\u{a0}: 1",
        "a:\n\u{a0}b: 1",
    ] {
        assert!(read(text).unwrap_err().message.contains("U+00A0"), "{text}");
    }
    assert_eq!(
        read("a: Note:\u{a0}5\u{a0}kg").unwrap(),
        json!({"a": "Note:\u{a0}5\u{a0}kg"})
    );
}

#[test]
fn own_keys_beat_merged_ones() {
    let merged = read("- &a {x: 1, y: 1}\n- {y: 2, <<: [*a, {x: 3, z: 3}], '<<': 4}").unwrap();
    assert_eq!(merged[1], json!({"x": 1, "y": 2, "z": 3, "<<": 4}));
}

#[test]
fn unsafe_reaches_every_string_inside() {
    let tagged = read("- &a '{{ a }}'\n- !unsafe [*a, {k: b}]\n- !vault x").unwrap();
    assert_eq!(
        tagged,
        json!(["{{ a }}", [{"unsafe": "{{ a }}"}, {"k": {"unsafe": "b"}}], {"vault": "x"}])
    );
}

fn any_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        r#"[a-z0-9 é東:#{}\\"'\n\t-]{0,8}"#.prop_map(Json::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Json::from),
            prop::collection::btree_map("[a-z <]{0,3}", inner, 0..4)
                .prop_map(|map| map.into_iter().collect()),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn json_reads_back_as_itself(value in any_json()) {
        prop_assert_eq!(read(&serde_json::to_string_pretty(&value).unwrap()).unwrap(), value);
    }

    #[test]
    fn any_failure_has_a_place_and_renders(
        text in r#"(- |: |\n|  |&a |\*a|<<: |!unsafe |!!int |---|\? |\{\{|[aé東1\t\u{a0}\[\]{},"'|>#%\\]){0,24}"#
    ) {
        if let Err(error) = read(&text) {
            prop_assert!(error.render().contains("test.yml:"));
        }
    }
}
