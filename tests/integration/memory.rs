//! Wide values and tiny row groups, under a pool that a scan of the same table works under.

use std::sync::Arc;

use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_index::SessionContextIndexExt;

use crate::support::{Fixture, Session, select, take_warnings};

async fn under(t: &Fixture, pool: Arc<dyn MemoryPool>) -> Session {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap();
    let mut session = t.another_session().await;
    session.context =
        SessionContext::new_with_config_rt(SessionConfig::new().with_target_partitions(2), runtime).with_indexes();
    session.context.register_parquet("t", &t.url, Default::default()).await.unwrap();
    session.run("SET index.mode = 'force'").await;
    session
}

fn pools(bytes: usize) -> [Arc<dyn MemoryPool>; 2] {
    [Arc::new(GreedyMemoryPool::new(bytes)), Arc::new(FairSpillPool::new(bytes))]
}

async fn uses(t: &Fixture, session: &Session, sql: &str) {
    let outcome = t.check_in(session, sql).await;
    assert!(outcome.indexes.contains("i") && !outcome.rows.is_empty(), "{sql}");
}

#[tokio::test]
async fn wide_values_are_built_verified_merged_and_read() {
    for (wide, count) in [
        ("repeat(md5('' || value), 600)", 500),
        ("repeat(md5('' || value), 20000)", 16),
        // A dictionary makes these look narrow in the footer, and these come after narrow ones.
        ("repeat(md5('' || (value % 2)), 600)", 500),
        ("repeat(md5('' || value), CASE WHEN value < 9800 THEN 1 ELSE 1200 END)", 10_000),
    ] {
        let rows = |ids: &str| format!("SELECT value AS id, value % 4 AS k, {wide} AS w FROM range({ids})");
        let t = Fixture::on_disk().with(&[&rows(&count.to_string())]).await;
        for (definition, pool) in ["(k) INCLUDE (w)", "USING BTREE (w)"].into_iter().zip(pools(4 << 20)) {
            let small = under(&t, pool.clone()).await;
            small.run(&format!("CREATE INDEX i ON t {definition}")).await;
            t.write("1.parquet", &rows("0, 4")).await;
            small.run("REFRESH INDEX i").await;
            small.run("OPTIMIZE INDEX i").await;
            small.run("VERIFY INDEX i STRICT").await;
            uses(&t, &small, "SELECT sum(length(w)), sum(id) FROM t WHERE k = 1 AND w > ''").await;
            let one = wide.replace("value", &(count - 1).to_string());
            uses(&t, &small, &format!("SELECT count(*) FROM t WHERE k = 3 AND w = {one}")).await;
            small.run("DROP INDEX i").await;
            assert_eq!((pool.reserved(), take_warnings()), (0, String::new()));
        }
    }
}

#[tokio::test]
async fn a_megabyte_of_text_and_a_list_of_a_hundred_thousand_are_indexed() {
    let hashes = "SELECT md5('' || value) AS hash FROM range(32000)";
    let rows = format!(
        "SELECT value AS id, CASE value WHEN 7 THEN text ELSE md5('-' || value) END AS text, \
         range(value * 10, value * 10 + CASE value WHEN 9 THEN 100000 ELSE 2 END) AS list \
         FROM range(20), (SELECT string_agg(hash, ' ') AS text FROM ({hashes}))"
    );
    let t = Fixture::on_disk().with(&[&rows]).await;
    let searches = [("NGRAM (text)", "contains(text, md5('31999'))"), ("INVERTED (list)", "array_has(list, 100089)")];
    for ((definition, filter), pool) in searches.into_iter().zip(pools(4 << 20)) {
        let small = under(&t, pool.clone()).await;
        small.run(&format!("CREATE INDEX i ON t USING {definition}")).await;
        // With other batches, cores and memory, it must make the same entries.
        t.run("VERIFY INDEX i STRICT").await;
        uses(&t, &small, &format!("SELECT id FROM t WHERE {filter}")).await;
        t.run("DROP INDEX i").await;
        assert_eq!((pool.reserved(), take_warnings()), (0, String::new()));
    }
    let small = under(&t, Arc::new(GreedyMemoryPool::new(4 << 20))).await;
    small.run("SET datafusion.runtime.max_temp_directory_size = '1K'").await;
    assert!(small.error("CREATE INDEX i ON t USING INVERTED (list)").await.contains("spilling"));
}

#[tokio::test]
async fn long_keys_are_found_and_keep_the_directory_small() {
    let key = "repeat('k', value % 3 * 700) || md5('' || (value % 50)) || repeat('z', 9000)";
    let t = Fixture::on_disk().with(&[&format!("SELECT value AS id, {key} AS w FROM range(600)")]).await;
    let bytes: usize = t.get("CREATE INDEX i ON t USING BTREE (w, id)", "bytes_written").await[0].parse().unwrap();
    assert!(bytes < 100_000, "{bytes}");
    for value in ["0", "1", "2", "599"] {
        let key = key.replace("value", value);
        for operator in ["=", "<=", ">"] {
            t.uses("i", &format!("SELECT id FROM t WHERE w {operator} {key} AND id >= {value}")).await;
        }
    }
    t.uses("i", "SELECT id FROM t ORDER BY w DESC, id LIMIT 9").await;
}

#[tokio::test]
async fn tiny_row_groups_take_no_more_than_their_rows() {
    let mut t = Fixture::on_disk();
    let rows = select("SELECT value AS id, md5('' || value) AS v FROM range(3000)").await;
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    for row in 0..rows.num_rows() {
        writer.write(&rows.slice(row, 1)).and_then(|()| writer.flush()).unwrap();
    }
    t.put("0.parquet", writer.into_inner().unwrap()).await;
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    let small = under(&t, Arc::new(GreedyMemoryPool::new(8 << 20))).await;
    // With nowhere to spill, all must fit.
    small.run("SET datafusion.runtime.max_temp_directory_size = '1K'").await;
    small.run("CREATE INDEX i ON t (v)").await;
    small.run("VERIFY INDEX i STRICT").await;
    uses(&t, &small, "SELECT sum(id) FROM t WHERE v > '8'").await;
}

#[tokio::test]
async fn many_runs_are_merged_in_several_rounds() {
    let t = Fixture::on_disk().with(&["SELECT value AS id, md5('' || (value % 9000)) AS v FROM range(60000)"]).await;
    for definition in ["INDEX i ON t (v) WITH (file_groups = 8)", "INDEX i ON t USING BTREE (v) WITH (file_groups = 3)"]
    {
        let small = under(&t, Arc::new(GreedyMemoryPool::new(300 << 10))).await;
        small.run(&format!("CREATE {definition}")).await;
        assert_eq!(small.get("VERIFY INDEX i STRICT", "entries_checked").await, ["60000"]);
        t.uses("i", "SELECT id FROM t WHERE v = md5('7') OR v LIKE 'ff%'").await;
        t.run("DROP INDEX i").await;
    }
}

#[tokio::test]
async fn a_fetch_leaves_the_pool_to_a_top_k_above_it() {
    let rows = "SELECT value AS id, value % 2 AS k, value * 7919 % 200003 AS n FROM range(200000)";
    let t = Fixture::on_disk().with(&[rows]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    for pool in pools(2 << 20) {
        uses(&t, &under(&t, pool).await, "SELECT id FROM t WHERE k = 1 ORDER BY n DESC LIMIT 5").await;
    }
    t.run("DROP INDEX i").await;
    t.run("CREATE INDEX i ON t (n) WITH (file_groups = 256)").await;
    for pool in pools(2 << 20) {
        uses(&t, &under(&t, pool).await, "SELECT sum(id) FROM (SELECT id FROM t ORDER BY n LIMIT 500)").await;
    }
}
