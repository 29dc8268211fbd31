//! Fields of JSON as keys.

use crate::support::{Fixture, assert_mentions};

/// The twin has the stock functions, and PostgreSQL's precedence.
async fn table() -> Fixture {
    let rows = r#"SELECT value AS id, CASE value % 50 WHEN 0 THEN NULL WHEN 1 THEN 'not json' WHEN 2 THEN '{"n": "x"}' ELSE
        '{"user": "u' || (value % 300) || '", "n": ' || value || ', "a": {"b": "text ' || md5('' || value) || '"}}' END AS j
        FROM range(2000)"#;
    let mut t = Fixture::on_disk().with(&[rows]).await;
    datafusion_functions_json::register_all(&mut t.twin).unwrap();
    t.twin.sql("SET datafusion.sql_parser.dialect = 'PostgreSQL'").await.unwrap();
    t.run("CREATE INDEX users ON t ((j ->> 'user'))").await;
    t.run("CREATE INDEX numbers ON t USING BTREE ((j -> 'n')::int)").await;
    t.run("CREATE INDEX texts ON t USING NGRAM (j -> 'a' ->> 'b')").await;
    t
}

#[tokio::test]
async fn a_field_is_found_by_its_operator_or_its_function() {
    let t = table().await;
    for (indexes, filter) in [
        ("users", "(j ->> 'user') = 'u7'"),
        ("users", "j->>'user' = 'u7'"),
        ("users", "'u7' = j->>'user' AND id > 7"),
        ("users", "j->>'user' IN ('u7', 'u8')"),
        ("users", "j->>'user' IS NULL"),
        ("users", "j->>'user' = ANY(ARRAY['u7', 'u8'])"),
        ("users", "j->>'user' = 'u7' IS TRUE"),
        ("numbers", "(j -> 'n')::int = 77"),
        ("users", "json_as_text(j, 'user') = 'u7'"),
        ("users", "CAST(j -> 'user' AS TEXT) = 'u7'"),
        ("numbers", "(j -> 'n')::bigint BETWEEN 70 AND 77"),
        ("numbers", "json_get_int(j, 'n') = 77"),
        ("texts", "j->'a'->>'b' LIKE '%81dc9bdb%'"),
        ("texts", "contains(json_as_text(j, 'a', 'b'), '81dc9bdb')"),
        ("numbers, users", "j->>'user' = 'u7' OR json_get_int(j, 'n') = 77"),
        ("", "j->>'user' <> j->>'n'"),
    ] {
        let outcome = t.check(&format!("SELECT id, j ->> 'n' FROM t WHERE {filter}")).await;
        assert!(!outcome.rows.is_empty(), "{filter}");
        assert!(indexes.is_empty() || outcome.indexes.iter().eq(indexes.split(", ")), "{filter}\n{}", outcome.plan);
    }
}

#[tokio::test]
async fn a_lookup_of_a_field_needs_no_planning_and_its_definition_runs_again() {
    let t = table().await;
    for filter in ["(j ->> 'user') = 'u{}'", "j->>'user' = 'u{}'", "(j -> 'n')::bigint = {}"] {
        for value in 3..7 {
            let sql = format!("SELECT id FROM t WHERE {}", filter.replace("{}", &value.to_string()));
            assert_eq!(t.uses_cached_plan(&sql).await, value > 3, "{sql}");
        }
    }
    for definition in t.get("SHOW INDEXES", "definition").await {
        t.run(&definition.replace("INDEX ", "INDEX second_")).await;
    }
    assert_eq!(t.another_session().await.get("VERIFY INDEX second_numbers", "status").await, ["ok"]);
}

#[tokio::test]
async fn a_key_of_no_one_type_and_a_path_as_text_are_refused() {
    let t = table().await;
    assert_mentions(&t.error("CREATE INDEX i ON t (j -> 'n')").await, &["cast it", "->>"]);
    assert_mentions(&t.error("SELECT id FROM t WHERE j #>> '{a,b}' = 'x'").await, &["takes a list"]);
    assert_eq!(t.run("SELECT count(j #>> ['a', 'b']) FROM t").await, ["1880"]);
}

#[tokio::test]
async fn a_path_means_its_chain_of_keys_and_takes_the_same_index() {
    let t = table().await;
    for (index, path, chain) in [
        ("users", "j->>'$.user' = 'u7'", "j->>'user' = 'u7'"),
        ("numbers", "(j->'$[\"n\"]')::int = 77", "(j->'n')::int = 77"),
        ("texts", "j->>'$.a.b' LIKE '%81dc9bdb%'", "j->'a'->>'b' LIKE '%81dc9bdb%'"),
    ] {
        let outcome = t.query(&format!("SELECT id FROM t WHERE {path}")).await;
        t.compare(&outcome.rows, &format!("SELECT id FROM t WHERE {chain}")).await.unwrap();
        assert!(!outcome.rows.is_empty() && outcome.indexes.contains(index), "{}", outcome.plan);
    }
    let json = r#"FROM (VALUES ('{"$ref": 1, "a.b": [2, {"c": 3}]}')) AS v (j)"#;
    assert_eq!(t.run(&format!(r#"SELECT j->>'$ref', j->>'$."a.b"[1].c', j->>'$.a.b' {json}"#)).await, ["1|3|NULL"]);
    assert_mentions(&t.error(&format!("SELECT j->>'$.a[*]' {json}")).await, &["no JSON path", "no wildcard"]);
}
