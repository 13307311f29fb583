//! Holds docs/security.md to its word: each promise names a test, and that test runs.

use std::fs;
use std::path::Path;

/// What is wrong with a row such as `| A promise | [name_of_test](../file.rs) |`.
fn fault(row: &str, read: impl Fn(&str) -> Option<String>) -> Option<String> {
    let cell = row.trim_end_matches('|').rsplit('|').next().unwrap_or_default();
    let links = cell.split('[').skip(1).filter_map(|link| link.split_once(')')?.0.split_once("]("));
    let tests: Vec<_> = links.collect();
    if tests.is_empty() {
        return Some(format!("no test is named in {row}"));
    }
    tests.into_iter().find_map(|(name, file)| {
        let source = read(file).unwrap_or_default();
        // Its attributes stand between the last blank line and its name.
        let head = source
            .split_once(&format!("fn {name}("))
            .and_then(|(before, _)| before.rsplit("\n\n").next());
        let runs = head.is_some_and(|head| {
            (head.contains("#[test]") || head.contains("#[tokio::test"))
                && !head.contains("#[ignore")
        });
        (!runs).then(|| format!("{file} runs no test {name}"))
    })
}

#[test]
fn every_promise_names_a_test_that_runs() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let page = fs::read_to_string(docs.join("security.md")).unwrap();
    let tables = page.split("\n\n").filter(|block| block.starts_with("| Promise |"));
    let rows: Vec<&str> = tables.flat_map(|table| table.lines().skip(2)).collect();
    assert!(!rows.is_empty(), "the page has no table of promises");
    let read = |file: &str| fs::read_to_string(docs.join(file)).ok();
    let faults: Vec<_> = rows.iter().filter_map(|row| fault(row, read)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_test_that_is_missing_ignored_or_a_helper_is_noticed() {
    let source = "#[test]\nfn good() {}\n\nfn helper() {}\n\n#[test]\n#[ignore]\nfn idle() {}\n";
    let fault = |tests| fault(&format!("| A [b](c.md) | {tests} |"), |_| Some(source.into()));
    assert_eq!(fault("[good](a.rs)"), None);
    for tests in ["none", "[gone](a.rs)", "[helper](a.rs)", "[good](a.rs), [idle](a.rs)"] {
        assert!(fault(tests).is_some(), "{tests}");
    }
}
