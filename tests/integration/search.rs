//! `NGRAM` and `INVERTED` indexes: what they serve, what they refuse, and their life beside other indexes.

use datafusion::common::ScalarValue;
use datafusion::prelude::col;
use datafusion_index::{IndexLayout, IndexSpec, SessionContextIndexExt};
use itertools::Itertools;

use crate::support::{Fixture, assert_mentions, rows_of, take_warnings};

fn logs(ids: &str) -> String {
    format!(
        "SELECT value AS id, value % 10 AS level, \
         CASE WHEN value % 97 > 0 THEN 'Request ' || left(md5('' || value), 12) || ' of user' || (value % 500) END AS message, \
         CASE value % 50 WHEN 0 THEN NULL WHEN 1 THEN CAST([] AS TEXT[]) WHEN 2 THEN [NULL, 'a', 'a'] \
         ELSE ['s' || (value % 7), 't' || (value % 300)] END AS tags, \
         [CAST(value % 100 AS INT), CAST(-value AS INT)] AS numbers, \
         MAP {{'k' || (value % 40): 'v' || (value % 9), 'always': nullif('x' || (value % 3), 'x0')}} AS m \
         FROM range({ids})"
    )
}

/// The start of `md5('1234')`.
const ID: &str = "81dc9bdb52d0";

async fn indexed(t: Fixture) -> Fixture {
    let t = t.with(&[&logs("3000"), &logs("3000, 5000")]).await;
    t.run("CREATE INDEX text ON t USING NGRAM (message)").await;
    t.run("CREATE INDEX tags ON t USING INVERTED (tags)").await;
    t
}

async fn reason(t: &Fixture, index: &str, filter: &str) -> String {
    let verdicts = t.get(&format!("EXPLAIN INDEXES SELECT id FROM t WHERE {filter}"), "index_name, reason").await;
    verdicts.into_iter().find(|verdict| verdict.starts_with(index)).unwrap()
}

#[tokio::test]
async fn every_way_to_write_a_pattern_finds_its_row_among_few_candidates() {
    let t = indexed(Fixture::on_disk()).await;
    for filter in [
        "message LIKE '%{}%'",
        "message ILIKE upper('request {}%')",
        "message ~~ '%{} o_ user%'",
        "contains(message, '{}')",
        "starts_with(message, 'Request {}')",
        "ends_with(message, '{} of user234')",
        "strpos(message, '{}') > 0",
        "0 < position('{}' IN message)",
        "instr(message, '{}') = 9",
        "message = 'Request {} of user234'",
        "message IN ('Request {} of user234', 'other', 'things', 'too', NULL)",
        r"message ~ '^\w+ {} (of|by) user\d+$'",
        "message ~* upper('st.{}')",
        "regexp_like(message, '{}.OF', 'is')",
        "regexp_match(message, '({})') IS NOT NULL",
        "regexp_count(message, '{}') >= 1",
        "lower(message) LIKE 'request {}%'",
        "contains(message, '{}') IS TRUE OR message LIKE '%zzz%'",
    ] {
        let outcome = t.uses("text", &format!("SELECT id FROM t WHERE {}", filter.replace("{}", ID))).await;
        assert_eq!(outcome.rows, ["1234"], "{filter}");
        assert!(outcome.plan.contains("using=NGRAM, candidates=32"), "{filter}\n{}", outcome.plan);
        assert!(outcome.metric("blocks_read") > 0 && outcome.metric("file_groups_read") == 1);
    }
    t.run("CREATE INDEX reversed ON t USING NGRAM (reverse(message))").await;
    assert_eq!(
        t.uses("reversed", "SELECT id FROM t WHERE reverse(message) LIKE '%0d25bdb9cd18%'").await.rows,
        ["1234"]
    );
}

#[tokio::test]
async fn a_filter_that_demands_no_rare_gram_is_left_to_the_scan_with_the_reason() {
    let t = indexed(Fixture::on_disk()).await;
    t.run("SET index.mode = 'auto'").await;
    for (filter, why) in [
        ("contains(message, 'ab')", "demands no gram"),
        ("message LIKE '%ab_cd%'", "demands no gram"),
        ("message ~ 'abc|d'", "demands no gram"),
        ("message ~ '(abc)?d+'", "demands no gram"),
        ("strpos(message, 'abc') >= 0", "is no search of the key"),
        ("upper(message) LIKE '%ABC%'", "is no search of the key"),
        ("message SIMILAR TO '%abc%'", "SIMILAR TO"),
        ("contains(message, 'abcd') OR contains(message, 'ab')", "'ab') demands no gram"),
        ("message NOT LIKE '%abc%'", "is a negation"),
        ("NOT contains(message, 'abc')", "is a negation"),
        ("message !~ 'a.bcd'", "is a negation"),
        ("contains(message, 'Request')", "nearly everywhere"),
        ("level = 3", "does not search message"),
    ] {
        t.scans(&format!("SELECT id FROM t WHERE {filter}")).await;
        assert_mentions(&reason(&t, "text", filter).await, &[why]);
    }
    for (filter, why) in [("array_has_all(tags, [])", "names no item"), ("NOT array_has(tags, 'a')", "is a negation")] {
        t.scans(&format!("SELECT id FROM t WHERE {filter}")).await;
        assert_mentions(&reason(&t, "tags", filter).await, &[why]);
    }
    t.uses("text", &format!("SELECT id FROM t WHERE contains(message, '{ID}')")).await;
}

#[tokio::test]
async fn a_list_is_searched_without_being_read() {
    let t = indexed(Fixture::on_disk()).await;
    t.run("CREATE INDEX numbers ON t USING INVERTED (numbers)").await;
    for (index, filter) in [
        ("tags", "array_has(tags, 't17')"),
        ("tags", "'a' = ANY(tags)"),
        ("tags", "array_has_any(tags, ['t17', 't18', 't17', 'none'])"),
        ("tags", "array_has_any(['t17'], tags)"),
        ("tags", "tags @> ['s3', 't17']"),
        ("tags", "['s3', 't17'] <@ tags"),
        ("tags", "array_has(tags, 't17') AND (array_has(tags, 's3') OR array_has(tags, 's4'))"),
        ("numbers", "array_has(numbers, -77)"),
        ("numbers", "array_has_all(numbers, [77, -177])"),
    ] {
        let outcome = t.uses(index, &format!("SELECT count(*) FROM t WHERE {filter}")).await;
        assert!(outcome.reads_no_data_file() && outcome.rows != ["0"], "{filter}\n{}", outcome.plan);
        t.uses(index, &format!("SELECT * FROM t WHERE {filter}")).await;
    }
    // A NULL in such a list matches a NULL element.
    t.uses("tags", "SELECT id FROM t WHERE tags @> ['a', NULL]").await;
    t.uses("tags", "SELECT id FROM t WHERE tags @> ['t17', NULL]").await;
    t.scans("SELECT id FROM t WHERE array_has_any(tags, ['t17', NULL])").await;
    t.scans("SELECT id FROM t WHERE tags <@ ['a']").await;
}

#[tokio::test]
async fn items_that_share_a_token_are_told_apart() {
    let rows = "SELECT value AS id, [repeat('x', 250 + value % 10) || (value % 3)] AS long, \
                [CASE value % 4 WHEN 0 THEN 0.0 WHEN 1 THEN -0.0 WHEN 2 THEN CAST('NaN' AS DOUBLE) END] AS floats, \
                MAP {repeat('k', 253 + value % 4): value % 5} AS m FROM range(120)";
    let t = Fixture::on_disk().with(&[rows]).await;
    for column in ["long", "floats", "m"] {
        t.run(&format!("CREATE INDEX {column} ON t USING INVERTED ({column})")).await;
    }
    for length in 253..257 {
        let (item, key) = (format!("{}1", "x".repeat(length)), "k".repeat(length));
        assert_eq!(t.uses("long", &format!("SELECT id FROM t WHERE array_has(long, '{item}')")).await.rows.len(), 4);
        assert_eq!(t.uses("m", &format!("SELECT id FROM t WHERE m['{key}'] = 2")).await.rows.len(), 6);
    }
    for item in ["0.0", "-0.0", "CAST('NaN' AS DOUBLE)"] {
        t.uses("floats", &format!("SELECT id FROM t WHERE array_has(floats, {item})")).await;
        t.uses("floats", &format!("SELECT id FROM t WHERE array_has_any(floats, [{item}])")).await;
    }
}

#[tokio::test]
async fn a_literal_of_a_wider_type_finds_the_same_items() {
    let rows = "SELECT value AS id, [arrow_cast(value * 1000000, 'Timestamp(Microsecond, None)')] AS times, \
                [CAST(value / 2.0 AS REAL)] AS reals, [arrow_cast(value, 'UInt64')] AS counts, \
                [CAST(value AS DECIMAL(9, 2))] AS prices, MAP {CAST(value AS INT): CAST(value AS REAL)} AS m FROM range(200)";
    let t = Fixture::on_disk().with(&[rows]).await;
    for (column, filter) in [
        ("times", "array_has(times, TIMESTAMP '1970-01-01 00:00:07')"),
        ("reals", "array_has(reals, 3.5)"),
        ("counts", "counts @> [7]"),
        ("prices", "array_has_any(prices, [7])"),
    ] {
        t.run(&format!("CREATE INDEX {column} ON t USING INVERTED ({column})")).await;
        assert_eq!(t.uses(column, &format!("SELECT id FROM t WHERE {filter}")).await.rows, ["7"]);
    }
    assert!(
        t.check("SELECT id FROM t WHERE array_has(times, TIMESTAMP '1970-01-01 00:00:07.000000001')")
            .await
            .rows
            .is_empty()
    );

    // Plain DataFusion cannot compare this key with the map's.
    let query = "SELECT id, m[7] FROM t WHERE m[7] = 7.0";
    assert_eq!(t.query(query).await.rows, ["7|7.0"]);
    t.run("CREATE INDEX m ON t USING INVERTED (m)").await;
    let outcome = t.query(query).await;
    assert!(outcome.rows == ["7|7.0"] && outcome.indexes.contains("m"));
}

#[tokio::test]
async fn a_map_is_searched_by_key_and_by_value() {
    let t = Fixture::on_disk().with(&[&format!("SELECT id, m, {{m: m, n: id}} AS s FROM ({})", logs("2000"))]).await;
    t.run("CREATE INDEX m ON t USING INVERTED (m)").await;
    t.run("CREATE INDEX s ON t USING INVERTED (s['m'])").await;
    for (index, map) in [("m", "m"), ("s", "s['m']")] {
        for (filter, is_exact) in [
            ("{}['k7'] = 'v3'", true),
            ("{}['k7'] IN ('v1', 'v2', 'v3', 'v4')", true),
            ("{}['k7'] = 'v3' OR {}['k8'] = 'v3'", true),
            ("{}['always'] IS NOT NULL", true),
            ("array_has(map_keys({}), 'always')", true),
            ("array_has_any(map_keys({}), ['k1', 'k2'])", true),
            ("{}['k7'] > 'v3'", false),
            ("{}['k7'] LIKE '%3'", false),
            ("{}['k7'] NOT IN ('v1', 'v2', 'v3', 'v4')", false),
        ] {
            let outcome = t.uses(index, &format!("SELECT count(*) FROM t WHERE {}", filter.replace("{}", map))).await;
            assert!(outcome.reads_no_data_file() == is_exact && outcome.rows != ["0"], "{filter}\n{}", outcome.plan);
        }
    }
    t.scans("SELECT id FROM t WHERE m['k7'] IS NULL").await;
    t.scans("SELECT id FROM t WHERE m['k7'] IS DISTINCT FROM 'v3'").await;
}

#[tokio::test]
async fn searches_combine_with_other_indexes_and_give_no_row_twice() {
    let t = indexed(Fixture::on_disk()).await;
    t.run("CREATE INDEX ids ON t USING BTREE (id)").await;
    let found = format!("contains(message, '{ID}')");
    t.uses("ids, tags, text", &format!("SELECT id FROM t WHERE {found} OR array_has(tags, 't34') OR id = 1235")).await;
    t.uses("text", &format!("SELECT id FROM t WHERE {found} OR message LIKE '%dc9bdb52%' OR message ~ 'user34$'"))
        .await;
    t.scans(&format!("SELECT id FROM t WHERE {found} OR level = 3")).await;
    let both = t.check("SELECT * FROM t WHERE message LIKE '%user34' AND array_has(tags, 's6') AND id > 100").await;
    assert!(!both.indexes.is_empty() && !both.rows.is_empty());

    t.uses("text", "SELECT id FROM t WHERE contains(message, 'user34') ORDER BY level, id LIMIT 3").await;
    t.uses("tags", "SELECT count(*) FROM (SELECT id FROM t WHERE array_has(tags, 's3') LIMIT 40)").await;
    t.uses("ids", &format!("SELECT id FROM t WHERE id = 1234 AND {found}")).await;
}

#[tokio::test]
async fn a_partial_index_serves_only_filters_that_imply_its_predicate() {
    let t = Fixture::on_disk().with(&[&logs("3000")]).await;
    t.run("CREATE INDEX text ON t USING NGRAM (message) WHERE level = 4").await;
    t.run("CREATE INDEX tags ON t USING INVERTED (tags) WHERE level >= 4").await;
    assert_eq!(t.uses("text", "SELECT id FROM t WHERE level = 4 AND message LIKE '%user23%'").await.rows.len(), 6);
    t.scans("SELECT id FROM t WHERE message LIKE '%user23%'").await;
    let counted = t.uses("tags", "SELECT count(*) FROM t WHERE level >= 4 AND array_has(tags, 's3')").await;
    assert!(counted.reads_no_data_file());
    t.uses("tags", "SELECT count(*) FROM t WHERE level = 5 AND array_has(tags, 's3')").await;
    t.scans("SELECT count(*) FROM t WHERE level >= 4").await;
}

#[tokio::test]
async fn no_posting_is_lost_or_left_by_any_maintenance() {
    for t in [Fixture::on_disk(), Fixture::remote()] {
        let t = indexed(t).await;
        t.write("2.parquet", &logs("5000, 5600")).await;
        t.write("0.parquet", &logs("1200, 1900")).await;
        t.remove("1.parquet").await;
        for maintenance in
            ["SELECT '{}'", "REFRESH INDEX {}", "OPTIMIZE INDEX {}", "ALTER INDEX {} SET (file_groups = 3)"]
        {
            for (index, filter) in [("text", "message LIKE '%user34%'"), ("tags", "array_has(tags, 't34')")] {
                t.run(&maintenance.replace("{}", index)).await;
                t.run("CALL clean('t', retain => 1)").await;
                t.run(&format!("VERIFY INDEX {index} STRICT")).await;
                let outcome = t.check(&format!("SELECT * FROM t WHERE {filter}")).await;
                assert_eq!(outcome.indexes.contains(index), !maintenance.starts_with("SELECT"));
            }
        }
        t.write("3.parquet", &logs("6000, 6600")).await;
        assert!(t.uses("text", "SELECT id FROM t WHERE message LIKE '%user34%'").await.plan.contains("UnionExec"));
        assert_eq!(take_warnings(), "");

        t.remove("_indexes/segments").await;
        let cold = t.another_session().await;
        assert!(t.check_in(&cold, "SELECT id FROM t WHERE array_has(tags, 't34')").await.indexes.is_empty());
        assert_mentions(&take_warnings(), &["not using index tags", "REFRESH INDEX"]);
        assert_ne!(cold.get("VERIFY INDEX tags", "missing").await, ["0"]);
    }
}

#[tokio::test]
async fn a_file_of_several_stretches_has_the_same_entries_however_it_is_read() {
    let rows = "SELECT value AS id, 'n' || value AS message, [value % 1000] AS tags FROM range(70000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX text ON t USING NGRAM (message)").await;
    t.run("CREATE INDEX tags ON t USING INVERTED (tags) WHERE id % 7 > 0").await;
    let other = t.session_with_partitions(5).await;
    other.run("SET datafusion.execution.batch_size = 777").await;
    for index in ["text", "tags"] {
        other.run(&format!("VERIFY INDEX {index} STRICT")).await;
    }
    assert_eq!(t.uses("text", "SELECT id FROM t WHERE message ~ '^n(6553[4-7]|69999)'").await.rows.len(), 5);
    t.uses("tags", "SELECT id FROM t WHERE array_has_any(tags, [535, 536, 537, 538]) AND id % 7 > 0").await;
}

#[tokio::test]
async fn prepared_searches_take_each_new_value() {
    let t = indexed(Fixture::on_disk()).await;
    for (filter, values) in [
        ("contains(message, $1)", ["user34", ID, "81d", "user499"]),
        ("message ILIKE $1", ["%USER34", "%user35%", "%81d%", "%none%"]),
        ("message = $1", ["abc", "abc", "Request 81dc9bdb52d0 of user234", "81d"]),
        ("array_has(tags, $1)", ["t1", "t2", "a", "none"]),
    ] {
        let sql = format!("SELECT id FROM t WHERE {filter}");
        let prepared = t.context.prepare_query(&sql).await.unwrap();
        let before = t.shortcuts_taken();
        for value in values {
            let written = sql.replace("$1", &format!("'{value}'"));
            let rows = rows_of(&prepared.collect([ScalarValue::from(value)]).await.unwrap());
            assert_eq!(rows.into_iter().sorted().collect_vec(), t.expected(&written).await, "{written}");
        }
        assert_eq!(t.shortcuts_taken() - before, 3, "{filter}");
    }
    t.on_both("PREPARE find(TEXT) AS SELECT id FROM t WHERE contains(message, $1)").await;
    t.uses("text", &format!("EXECUTE find('{ID}')")).await;
    for (needle, is_cached) in [("user36", false), ("user35", true), ("u", false)] {
        assert_eq!(
            t.uses_cached_plan(&format!("SELECT id FROM t WHERE contains(message, '{needle}')")).await,
            is_cached
        );
    }
}

#[tokio::test]
async fn a_huge_search_asks_for_less_and_is_checked() {
    let t = indexed(Fixture::on_disk()).await;
    t.uses("text", "SELECT id FROM t WHERE contains(message, repeat('Request 81dc9bdb52d0', 50000))").await;
    let words = (0..300).map(|n| format!("user{}x?$", n + 200)).join("|");
    t.uses("text", &format!("SELECT count(*) FROM t WHERE message ~ '{words}'")).await;

    t.run("CREATE INDEX numbers ON t USING INVERTED (numbers)").await;
    let outcome = t.uses("numbers", "SELECT id FROM t WHERE numbers @> range(-10100, 0)").await;
    assert!(outcome.rows.is_empty() && outcome.plan.contains("candidates="));
    t.scans("SELECT count(*) FROM t WHERE array_has_any(numbers, range(99, 10200))").await;
}

#[tokio::test]
async fn what_makes_no_sense_for_a_kind_is_refused_by_name() {
    let t = indexed(Fixture::on_disk()).await;
    for (statement, parts) in [
        ("CREATE INDEX i ON t USING NGRAM (id)", ["id has type Int64", "NGRAM takes text"]),
        ("CREATE INDEX i ON t USING NGRAM (tags)", ["tags has type List", "USING INVERTED"]),
        ("CREATE INDEX i ON t USING INVERTED (message)", ["message has type Utf8", "USING NGRAM"]),
        ("CREATE INDEX i ON t USING INVERTED ([tags])", ["has type List", "items have no order"]),
        ("CREATE INDEX i ON t (tags)", ["no order", "USING INVERTED"]),
        ("CREATE INDEX i ON t USING NGRAM (message, id)", ["NGRAM", "one key"]),
        ("CREATE INDEX i ON t USING NGRAM (message DESC)", ["NGRAM", "leave out DESC"]),
        ("CREATE INDEX i ON t USING INVERTED (tags) INCLUDE (id)", ["INVERTED", "leave out INCLUDE"]),
        ("CREATE INDEX i ON t USING INVERTED (tags) INCLUDE (*)", ["INVERTED", "leave out INCLUDE"]),
        ("CREATE INDEX i ON t USING NGRAM (message) WITH (version = 'V1')", ["NGRAM", "leave out version"]),
        ("CREATE LOCAL INDEX i ON t USING NGRAM (message)", ["NGRAM", "leave out LOCAL"]),
        ("ALTER INDEX tags SET (version = 'V1')", ["INVERTED", "leave out version"]),
        ("CREATE INDEX i ON t USING GIN (tags)", ["NGRAM or INVERTED", "GIN"]),
    ] {
        assert_mentions(&t.error(statement).await, &parts);
    }
    let indexes = t.context.table_indexes("t").await.unwrap();
    let error =
        indexes.create(IndexSpec::ngram("i", col("message")).with_layout(IndexLayout::BTree)).await.unwrap_err();
    assert_mentions(&error.to_string(), &["leave out BTREE"]);
    indexes.create(IndexSpec::inverted("typed", col("m"))).await.unwrap();
    assert_eq!(t.get("SHOW INDEXES", "definition").await[2], "CREATE INDEX typed ON t USING INVERTED (m)");
}
