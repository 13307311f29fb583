use serde_json::json;

use super::*;
use crate::testing::yaml;

fn values(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    parse(bytes.as_ref()).unwrap().into_iter().map(|document| document.value).collect()
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, want: &[&str]) {
    let error = parse(bytes.as_ref()).unwrap_err().to_string();
    assert!(want.iter().all(|part| error.contains(part)), "{error}");
}

#[test]
fn every_encoding_and_line_ending_reads_the_same() {
    let encodings: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
        |text| text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
    ];
    let want = json!({"note": "fyr\n灯台 🌊\n", "place": "Ålesund"});
    for encode in encodings {
        for (bom, ending) in
            ["", "\u{feff}"].into_iter().flat_map(|bom| ["\n", "\r\n", "\r"].map(|end| (bom, end)))
        {
            let file = format!("{bom}---\nnote: |\n  fyr\n  灯台 🌊\nplace: Ålesund\n")
                .replace('\n', ending);
            let joined = parse(&encode(&file).repeat(2)).unwrap();
            assert_eq!([&joined[0].value, &joined[1].value], [&want, &want]);
            assert_eq!(joined[1].line_of("place"), 10);
        }
    }
}

#[test]
fn other_bytes_are_refused_not_guessed_at() {
    assert_refused(b"a: b\r\nplace: \xc5lesund\n", &["line 2", "Windows-1252", "save it as UTF-8"]);
    assert_refused(b"\xff\xfea\0:\0\n\0b", &["line 2", "UTF-16"]);
    assert_refused(b"\0asm\x01\0\0\0", &["skerry push"]);
    assert_refused("a: b\nc: \x1b[0m\n", &["line 2", "U+001B"]);
}

#[test]
fn empty_documents_vanish_and_lists_open() {
    assert!(values("").is_empty() && values("# nothing\n---\n...\n").is_empty());
    assert_eq!(
        values("---\n---\na: 1\n---\n# gap\n---\nb: 2\n---"),
        [json!({"a": 1}), json!({"b": 2})]
    );
    let nested = "kind: List\nitems:\n- {kind: A}\n- {kind: List, items: []}\n- {apiVersion: v1, kind: PodList, items: [{}]}\n";
    assert_eq!(values(nested), [json!({"kind": "A"}), json!({"apiVersion": "v1", "kind": "Pod"})]);
    assert_eq!(parse(nested.as_bytes()).unwrap()[1].line_of("spec"), 5);
}

#[test]
fn json_may_be_joined_tabbed_and_escaped() {
    let text = "{\n\t\"a\": \"\\ud83c\\udf0a\\/\"\n}\u{feff}{\"b\": [\n1.0,\n{\"c\": 2}]}\n{}";
    assert_eq!(values(text), [json!({"a": "🌊/"}), json!({"b": [1, {"c": 2}]}), json!({})]);
    assert_eq!(parse(text.as_bytes()).unwrap()[1].line_of("b[1].c"), 5);
    assert_eq!(values("{\"a\": 1}\n---\n{b: 2}"), [json!({"a": 1}), json!({"b": 2})]);
    assert_refused("{\n\"a\": 1\n\"b\": 2}", &["line 3", "invalid JSON"]);
    assert_refused("{\"a\": 1,\n\"a\": 2}", &["line 2", "duplicate key \"a\", also on line 1"]);
}

#[test]
fn scalars_mean_what_they_do_to_kubectl() {
    let read = yaml(
        "a: [0755, 0o17, 0x1F, 1_000, -3, 09, 2.50, 1e3, yes, Off, ~, '010', !!str 5, 12:30, 1.2.3, 2030-01-01, +, inf]",
    );
    let want = json!([
        493,
        15,
        31,
        1000,
        -3,
        9,
        2.5,
        1000,
        true,
        false,
        null,
        "010",
        "5",
        "12:30",
        "1.2.3",
        "2030-01-01",
        "+",
        "inf"
    ]);
    assert_eq!(read["a"], want);
    assert_eq!(yaml("80: a\non: b\nc: !!binary aGk="), json!({"80": "a", "true": "b", "c": "hi"}));
    assert_eq!(yaml("a: |\n  no final newline")["a"], "no final newline");
}

#[test]
fn merge_keys_yield_to_the_mappings_own() {
    let merged = yaml("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc:\n  <<: [*a, *b]\n  p: 3\n");
    assert_eq!(merged["c"], json!({"p": 3, "q": 1, "r": 2}));
}

#[test]
fn slips_are_named_with_their_line() {
    assert_refused("a:\n  b: 1\nc:\n\td: 2\n", &["line 4", "tab"]);
    assert_refused("a:\n\u{a0}\u{a0}b: 1\n", &["line 2", "non-breaking"]);
    assert_refused("a: 1\nb:\u{a0}2\nc: 3\n", &["line 2", "non-breaking"]);
    assert_refused("{“a”: 1}", &["line 1", "curly quotes"]);
    assert_refused("kind: A\nb: 1\nkind: B\n", &["line 3", "also on line 1", "`---`"]);
    assert_refused("a: 1\nb: {{ .Values.b }}\n", &["line 2", "helm template"]);
    assert_refused("```yaml\na: 1\n```\n", &["line 1", "Markdown fence"]);
    assert_refused("// note\n{\n  \"a\": 1\n}\n", &["line 1", "starts a comment"]);
    assert_refused("a: b: c\n", &["line 1", "in quotes"]);
    assert_refused("a: !include b\n", &["unknown YAML tag;", "in quotes"]);
    for password in ["a: !hunter2\n", "a: *hunter2\n"] {
        assert!(!parse(password.as_bytes()).unwrap_err().to_string().contains("hunter2"));
    }
    assert_refused("a: [cat, -]\n", &["line 1", "in quotes"]);
    assert_refused("a: .inf\n", &["in quotes"]);
    assert_refused("a: 1\n---\n- b\n", &["line 3", "found a list"]);
    assert_refused("a: &a [*a]\n", &["own anchor"]);
    assert_refused("a: {<<: 1}\n", &["merges a mapping"]);
}

#[test]
fn limits_are_stated() {
    assert_refused(vec![b' '; MAX_BYTES + 1], &["3 MiB"]);
    assert_refused("a: 1\n---\n".repeat(MAX_DOCUMENTS + 1), &["5000 objects"]);
    assert_refused(format!("{{\"a\": [{}0]}}", "0,".repeat(MAX_VALUES)), &["200000 values"]);
    for depth in [MAX_DEPTH + 1, 100_000] {
        assert_refused(
            format!("{{\"a\": {}{}}}", "[".repeat(depth), "]".repeat(depth)),
            &["64 levels"],
        );
        assert_refused(format!("a: {}", "[".repeat(depth)) + &"]".repeat(depth), &["64 levels"]);
        assert_refused("- ".repeat(depth), &["64 levels"]);
    }
    let chain = |copies: usize, links: usize| {
        let link =
            |n: usize| format!("k{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(copies));
        "k0: &a0 x\n".to_owned() + &(0..links).map(link).collect::<String>()
    };
    assert_refused(chain(10, 12), &["aliases expand past the limit"]);
    assert_refused(chain(1, 100), &["64 levels"]);
    assert_refused(
        format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(40)),
        &["aliases expand"],
    );
}

#[test]
fn a_field_is_found_on_its_line_or_its_parents() {
    let text = "# head\nmetadata:\n  labels:\n    a: x\n    a.b/c: x\nspec:\n  list:\n  - name: a\n  - name: b\n    env:\n      - value: 1\n";
    let document = parse(text.as_bytes()).unwrap().remove(0);
    for (field, line) in [
        ("", 2),
        ("metadata.labels[a.b/c]", 5),
        ("metadata.labels[a]", 4),
        ("metadata.name", 2),
        ("spec.list[1].env[0].value", 11),
        ("spec.list[1].image", 9),
        ("spec.list[7]", 7),
        ("spec.listing", 6),
    ] {
        assert_eq!(document.line_of(field), line, "{field}");
    }
}

#[test]
fn prints_in_the_layout_of_kubectl() {
    let text = r#"apiVersion: v1
empty: {}
items:
- args:
  - --port=80
  - "80"
  - 'a: b'
  name: "no"
- []
motd: |
  one

  two
time: "2030-01-01T00:00:00Z"
"#;
    assert_eq!(to_yaml(&yaml(text)), text);
}

fn random_text(rng: &mut fastrand::Rng) -> String {
    let pieces = "a|b|0|7|.|e|x|_| | |\n|\n|\r|\t|-|--|---|...|:|?|#|'|\"|\\|<<|~|y|null|{|]|,|&|*|!|%|>|ø|🌊|“|\u{a0}|\u{85}|\u{feff}|\u{2028}|\0|\x7f|+";
    let pieces: Vec<_> = pieces.split('|').chain(["|"]).collect();
    let most = if rng.u8(..50) == 0 { 700 } else { 6 };
    (0..rng.usize(..most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

fn random_value(rng: &mut fastrand::Rng, depth: usize) -> Value {
    match rng.usize(..if depth == 0 { 8 } else { 12 }) {
        0 => [json!(null), json!(true), json!(u64::MAX), json!(-0.25), json!(1e300)]
            [rng.usize(..5)]
        .clone(),
        1 => rng.i64(..).into(),
        2..8 => random_text(rng).into(),
        8..10 => (0..rng.usize(..4)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => {
            (0..rng.usize(..4)).map(|_| (random_text(rng), random_value(rng, depth - 1))).collect()
        }
    }
}

#[test]
fn what_is_printed_reads_back_equal() {
    for seed in 0..5000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let value: Value = (0..3).map(|_| (random_text(rng), random_value(rng, 3))).collect();
        for text in [to_yaml(&value), value.to_string()] {
            let read = parse(text.as_bytes())
                .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"));
            assert_eq!(read[0].value, value, "seed {seed}:\n{text}");
        }
    }
}

#[test]
fn noise_is_read_or_refused_with_a_line() {
    for seed in 0..5000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let text = format!("a: {}\n{}", random_text(rng), random_text(rng));
        if let Err(error) = parse(text.as_bytes()) {
            assert!(error.line.is_some_and(|line| line > 0), "seed {seed}: {error}");
        }
    }
}

#[test]
fn a_lone_value_may_have_any_shape() {
    let operations = serde_json::json!([{ "op": "remove" }]);
    for text in ["- op: remove", r#"[{"op":"remove"}]"#] {
        assert_eq!(parse_value(text.as_bytes()), Ok(operations.clone()));
    }
    assert!(parse_value(b"").is_err() && parse_value(b"a: 1\n---\nb: 2").is_err());
}
