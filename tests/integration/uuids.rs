//! UUID columns, compared with the text that people type.

use datafusion::common::ScalarValue;
use datafusion_index::SessionContextIndexExt;

use crate::support::{Fixture, assert_mentions, rows_of};

/// `md5('7')` and `md5('8')`.
const SEVEN: &str = "8f14e45f-ceea-167a-5a36-dedd4bea2543";
const EIGHT: &str = "c9f0f895-fb98-ab91-59f5-1fd0297e236d";

async fn table() -> Fixture {
    let rows =
        "SELECT value AS id, arrow_cast(decode(md5('' || value), 'hex'), 'FixedSizeBinary(16)') AS u FROM range(2000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t USING BTREE (u)").await;
    t
}

fn as_bytes(uuid: &str) -> String {
    format!("arrow_cast(X'{}', 'FixedSizeBinary(16)')", uuid.replace('-', ""))
}

#[tokio::test]
async fn text_in_any_usual_form_finds_what_the_bytes_do() {
    let t = table().await;
    for test in ["u = {7}", "{7} = u", "u IN ({7}, {8})", "u BETWEEN {7} AND {8}", "u > {8} AND u <> {7}"] {
        let sql = |seven: &str, eight: &str| {
            format!("SELECT id FROM t WHERE {}", test.replace("{7}", seven).replace("{8}", eight))
        };
        let expected = t.expected(&sql(&as_bytes(SEVEN), &as_bytes(EIGHT))).await;
        for seven in [
            format!("'{SEVEN}'"),
            format!("'{}'", SEVEN.to_uppercase()),
            format!("'{}'", SEVEN.replace('-', "")),
            format!("'{{{SEVEN}}}'"),
            format!("'{SEVEN}'::uuid"),
            format!("UUID '{SEVEN}'"),
        ] {
            let mut outcome = t.query(&sql(&seven, &format!("'{EIGHT}'"))).await;
            outcome.rows.sort();
            assert!(
                outcome.rows == expected && !expected.is_empty() && outcome.indexes.contains("i"),
                "{test} {seven}"
            );
        }
    }
    let listed = t.query(&format!("SELECT id FROM t WHERE u = ANY(['{SEVEN}', NULL])")).await;
    assert!(listed.rows == ["7"] && listed.indexes.contains("i"), "{}", listed.plan);
    assert_eq!(t.run(&format!("SELECT id FROM t WHERE '{SEVEN}' = ANY([u])")).await, ["7"]);
    assert_eq!(t.run(&format!("SELECT u = '{SEVEN}' FROM t WHERE id = 7")).await, ["true"]);
    let joined = t.query(&format!("SELECT id FROM t JOIN (VALUES ('{SEVEN}')) AS v (text) ON u = text")).await;
    assert!(joined.rows == ["7"] && joined.indexes.contains("i"), "{}", joined.plan);
    assert_mentions(
        &t.error("SELECT id FROM t WHERE u = '8f14e45f'").await,
        &["'8f14e45f' is no UUID", "32 hex digits"],
    );
}

#[tokio::test]
async fn a_parameter_can_be_such_text() {
    let t = table().await;
    let prepared = t.context.prepare_query("SELECT id FROM t WHERE u = $1").await.unwrap();
    for (text, id) in [(SEVEN, "7"), (EIGHT, "8"), (SEVEN, "7"), (EIGHT, "8")] {
        assert_eq!(rows_of(&prepared.collect([ScalarValue::from(text)]).await.unwrap()), [id]);
    }
    assert_eq!(t.shortcuts_taken(), 3);
    assert_mentions(&prepared.collect(["7"]).await.unwrap_err().to_string(), &["is no UUID"]);

    t.run("PREPARE find(TEXT) AS SELECT id FROM t WHERE u = $1").await;
    let outcome = t.query(&format!("EXECUTE find('{EIGHT}')")).await;
    assert!(outcome.rows == ["8"] && outcome.indexes.contains("i"));
}

#[tokio::test]
async fn text_is_parsed_beside_a_uuid_in_lists_casts_and_cases_but_not_beside_other_bytes() {
    let t = table().await;
    for test in [
        "array_has(arrow_cast([u], 'LargeList(FixedSizeBinary(16))'), {7})",
        "[u] @> [{7}]",
        "array_has_any([u], [{7}]::uuid[])",
        "CASE u WHEN {7} THEN true END",
        "to_uuid(u) = try_cast({7} AS uuid) AND try_cast('x' || id AS uuid) IS NULL",
        "id = 7 OR u = ANY([])",
        "u = ANY([decode(replace({7}, '-', ''), 'hex')])",
        "array_has([u], decode(replace({7}, '-', ''), 'hex'))",
        "NOT (NOT u = ANY([{7}]::uuid[]))",
        "id = 7 AND u NOT IN (X'00', 'sixteen letters!')",
    ] {
        let sql = format!("SELECT id FROM t WHERE {}", test.replace("{7}", &format!("'{SEVEN}'")));
        assert_eq!(t.run(&sql).await, ["7"], "{test}");
    }
}
