//! Random tables, indexes, queries, file changes and maintenance, with default settings.
//! Every answer is judged against the in-memory twin, in order if the query has an `ORDER BY`.

use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::displayable;
use datafusion::prelude::SessionContext;
use datafusion_index::SessionContextIndexExt;
use rand::Rng;

use crate::support::random::Dice;
use crate::support::{Fixture, Outcome, eventually, parquet_bytes, rows_of, seeds, select, take_warnings};

struct Machine {
    t: Fixture,
    dice: Dice,
    is_partitioned: bool,
    files: Vec<String>,
    next_number: u64,
    /// Each index's name and predicate, now and at the savepoint.
    indexes: Vec<(String, Option<String>)>,
    saved: Option<Vec<(String, Option<String>)>>,
    /// How many indexed queries have had an `ORDER BY`, and rows enough to be out of order.
    ordered_queries: usize,
}

impl Machine {
    async fn start(seed: u64) -> Self {
        let t = if seed.is_multiple_of(2) { Fixture::on_disk() } else { Fixture::remote() };
        let mut machine = Self {
            t,
            dice: Dice::new(seed),
            is_partitioned: seed.is_multiple_of(3),
            files: Vec::new(),
            next_number: 0,
            indexes: Vec::new(),
            saved: None,
            ordered_queries: 0,
        };
        machine.dice.favour_odd_types();
        for _ in 0..3 {
            machine.add_file().await;
        }
        let partitions = if machine.is_partitioned { "PARTITIONED BY (part)" } else { "" };
        machine.t.register(&format!("STORED AS PARQUET LOCATION '{{}}' {partitions}")).await;
        for _ in 0..3 {
            machine.create_index().await;
        }
        machine
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    async fn fill(&mut self, name: &str) {
        let (first_id, count) = (self.number() * 10_000, self.dice.pick(&[1, 40, 40, 300, 1500]));
        // Small row groups have narrow bounds, and are often pruned.
        let group_rows = if count <= 40 { self.dice.pick(&[2, 3, 40]) } else { 1_000 };
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(group_rows))
            .set_bloom_filter_enabled(self.dice.chance(0.2));
        self.t.put(name, parquet_bytes(&select(&self.dice.rows(first_id, count)).await, properties.build())).await;
    }

    async fn add_file(&mut self) {
        let folder = if self.is_partitioned { self.dice.pick(&["part=a/", "part=b/"]) } else { "" };
        let name = format!("{folder}{}.parquet", self.number());
        self.fill(&name).await;
        self.files.push(name);
    }

    async fn create_index(&mut self) {
        let name = format!("i{}", self.number());
        let (statement, predicate) = self.dice.index(&name);
        self.t.run(&statement).await;
        self.indexes.push((name, predicate));
    }

    async fn change_files(&mut self) {
        let file = self.dice.pick(&self.files);
        match self.dice.rng.random_range(0..9) {
            0 | 1 if self.files.len() > 1 => {
                self.t.remove(&file).await;
                self.files.retain(|other| *other != file);
            }
            2 | 3 => self.fill(&file).await,
            // As a job does that overwrites the whole folder.
            4 => {
                self.t.remove("_indexes").await;
                (self.indexes, self.saved) = (Vec::new(), None);
                self.add_file().await;
                self.t.scans("SELECT id FROM t").await;
                for _ in 0..3 {
                    self.create_index().await;
                }
            }
            _ => self.add_file().await,
        }
    }

    async fn maintain(&mut self) {
        let (index, _) = self.dice.pick(&self.indexes);
        let statement = match self.dice.rng.random_range(0..13) {
            0..=2 => format!("REFRESH INDEX {index}"),
            3 => format!("REFRESH INDEX {index} FULL"),
            4 | 5 => format!("OPTIMIZE INDEX {index}"),
            6 => {
                let (version, groups) = (self.dice.pick(&["V1", "V2"]), self.dice.pick(&[1, 2, 5]));
                let altered = self
                    .t
                    .try_run(&format!("ALTER INDEX {index} SET (version = '{version}', file_groups = {groups})"))
                    .await;
                return assert!(altered.err().is_none_or(|error| error.to_string().contains("leave out")));
            }
            7 => format!(
                "CALL clean('t', policy => '{}', retain => 1)",
                self.dice.pick(&["KEEP_LATEST_COMMITS", "KEEP_LATEST_FILE_VERSIONS"])
            ),
            8 => "CALL adopt('t')".into(),
            9 => match self.saved.clone() {
                None => {
                    self.saved = Some(self.indexes.clone());
                    "CALL create_savepoint('t', 's')".into()
                }
                Some(saved) => {
                    self.indexes = saved;
                    "CALL restore_savepoint('t', 's')".into()
                }
            },
            10 if self.saved.take().is_some() => "CALL drop_savepoint('t', 's')".into(),
            11 if self.indexes.len() > 1 => {
                self.indexes.retain(|(name, _)| *name != index);
                format!("DROP INDEX {index}")
            }
            12 if !self.is_partitioned => {
                let first_id = self.number() * 10_000;
                self.t.note_change();
                format!("INSERT INTO t {}", self.dice.rows(first_id, 20))
            }
            _ => return self.create_index().await,
        };
        self.t.run(&statement).await;
    }

    /// Returns whether an index took part.
    async fn query(&mut self) -> bool {
        let mut predicates: Vec<String> = self.indexes.iter().filter_map(|(_, predicate)| predicate.clone()).collect();
        if self.is_partitioned {
            predicates.push("part = 'a'".into());
        }
        self.t.run(&format!("SET index.mode = '{}'", self.dice.pick(&["force", "force", "force", "auto"]))).await;
        let query = self.dice.query(&predicates);
        let plan = plan_of(&self.t.context, &query.sql).await;
        let has_index = plan.contains("IndexLookupExec");
        match rows_in(&self.t.context, &query.sql).await {
            Ok(rows) => {
                let verdict = self.t.compare(&rows, &query.shielded).await;
                verdict.unwrap_or_else(|difference| panic!("{}\n{plan:.3000}\n{difference}", query.sql));
                self.ordered_queries += usize::from(has_index && rows.len() > 1 && query.sql.contains("ORDER BY"));
            }
            // With no index, a guard holds by DataFusion's luck.
            Err(error) => assert!(!has_index && query.sql != query.shielded, "{}\n{plan:.3000}\n{error}", query.sql),
        }
        has_index
    }
}

/// The provider plans a scan by itself, so it is judged by the twin whether or not it uses an index.
#[tokio::test]
async fn the_public_provider_gives_the_twins_rows_in_any_session() {
    let mut indexed = 0;
    for seed in seeds("PROPERTY_SEEDS", 6).map(|seed| seed + 2_000_000) {
        println!("seed {seed}");
        let mut machine = Machine::start(seed).await;
        let plain = SessionStateBuilder::new_with_default_features;
        let planner = SessionContext::new().state().query_planner().clone();
        let mut sessions = Vec::new();
        for builder in [plain(), plain().with_indexes().with_query_planner(planner), plain().with_indexes()] {
            sessions.push(machine.t.with_provider(builder).await);
        }
        for _ in 0..2 {
            for _ in 0..12 {
                let predicates: Vec<_> =
                    machine.indexes.iter().filter_map(|(_, predicate)| predicate.clone()).collect();
                let query = machine.dice.query(&predicates);
                for (number, session) in sessions.iter().enumerate() {
                    let plan = plan_of(&session.context, &query.sql).await;
                    let has_index = plan.contains("IndexLookupExec");
                    // With no index, a guard holds by DataFusion's luck. With no rule, so does one in a subquery.
                    let is_unguarded = !has_index || (number == 0 && query.sql.contains("kind = (SELECT"));
                    match rows_in(&session.context, &query.sql).await {
                        Ok(rows) => {
                            let verdict = machine.t.compare(&rows, &query.shielded).await;
                            verdict.unwrap_or_else(|difference| panic!("{}\n{plan:.3000}\n{difference}", query.sql));
                        }
                        Err(error) => {
                            assert!(is_unguarded && query.sql != query.shielded, "{}\n{plan:.3000}\n{error}", query.sql)
                        }
                    }
                    indexed += usize::from(has_index);
                }
            }
            machine.add_file().await;
        }
    }
    assert!(indexed > 100, "only {indexed} queries used an index");
}

/// Each shape is asked for several keys, so that later ones follow what an earlier one has proved.
#[tokio::test]
async fn a_prepared_lookup_gives_the_twins_rows_for_every_value() {
    let mut straight = 0;
    for seed in seeds("PROPERTY_SEEDS", 11).map(|seed| seed + 3_000_000) {
        println!("seed {seed}");
        let mut machine = Machine::start(seed).await;
        for _ in 0..6 {
            let predicates: Vec<_> = machine.indexes.iter().filter_map(|(_, predicate)| predicate.clone()).collect();
            let Machine { t, dice, .. } = &mut machine;
            let (key, column) = dice.subject();
            let others = [vec!["true".into(), dice.condition(0)], predicates].concat();
            let columns = dice.pick(&["*", "id", "id, s, list", "word, nested"]);
            let ending = dice.pick(&["", "", "ORDER BY id DESC LIMIT 3", "ORDER BY i16 NULLS FIRST, s DESC"]);
            let other = dice.pick(&others);
            let sql = format!("SELECT {columns} FROM t WHERE {key} = $1 AND ({other}) {ending}");
            let query = t.context.prepare_query(&sql).await.unwrap();
            for _ in 0..6 {
                let text = dice.pick(column.values);
                let is_plain = dice.chance(0.3) && text.parse::<i32>().is_ok() && column.name != "d50";
                let literal = if is_plain { text.into() } else { column.literal(text) };
                let value = ScalarValue::try_from_array(select(&format!("SELECT {literal}")).await.column(0), 0);
                let taken = t.shortcuts_taken();
                let rows = rows_of(&query.collect([value.unwrap()]).await.unwrap());
                if t.shortcuts_taken() > taken {
                    // DataFusion's optimizer takes `x = f(1) AND f(1) = x` for a contradiction.
                    let shielded =
                        format!("SELECT {columns} FROM t WHERE {key} = {literal} AND (({other}) IS TRUE) {ending}");
                    let verdict = t.compare(&rows, &shielded).await;
                    verdict.unwrap_or_else(|difference| panic!("{sql} with {literal}\n{difference}"));
                    straight += 1;
                }
            }
            if machine.dice.chance(0.3) {
                machine.change_files().await;
                for (index, _) in &machine.indexes {
                    machine.t.run(&format!("REFRESH INDEX {index}")).await;
                }
            }
        }
    }
    assert!(straight > 50, "only {straight} lookups went straight to an index");
}

async fn plan_of(context: &SessionContext, sql: &str) -> String {
    let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    displayable(plan.as_ref()).indent(false).to_string()
}

async fn rows_in(context: &SessionContext, sql: &str) -> Result<Vec<String>> {
    Ok(Outcome::of(context.sql(sql).await?).await?.rows)
}

/// Runs `steps` steps for each seed, with `queries` queries after each.
async fn run(seeds: impl Iterator<Item = u64>, steps: usize, queries: usize, share_of_maintenance: f64) {
    let (mut asked, mut indexed, mut ordered) = (0, 0, 0);
    for seed in seeds {
        println!("seed {seed}");
        let mut machine = Machine::start(seed).await;
        for _ in 0..steps {
            for _ in 0..queries {
                (asked, indexed) = (asked + 1, indexed + usize::from(machine.query().await));
            }
            match machine.dice.chance(share_of_maintenance) {
                true => machine.maintain().await,
                false => machine.change_files().await,
            }
        }
        for (index, _) in &machine.indexes {
            assert_eq!(machine.t.get(&format!("VERIFY INDEX {index}"), "status, detail").await, ["ok|"]);
        }
        assert_eq!(take_warnings(), "");
        ordered += machine.ordered_queries;
    }
    assert!(indexed * 3 > asked, "only {indexed} of {asked} queries used an index");
    assert!(ordered * 20 > asked, "only {ordered} of {asked} queries put the rows of an index in order");
}

#[tokio::test]
async fn every_query_gives_the_twins_rows_as_files_change() {
    run(seeds("PROPERTY_SEEDS", 11), 4, 12, 0.25).await;
}

#[tokio::test]
async fn every_query_gives_the_twins_rows_through_the_whole_lifecycle() {
    run(seeds("PROPERTY_SEEDS", 5).map(|seed| seed + 1_000_000), 30, 2, 0.7).await;
}

/// Each query is repeated, so that new files are indexed in memory. The files then change again at once, while that or
/// another session's maintenance is under way.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_query_gives_the_twins_rows_while_files_are_indexed_in_the_background() {
    let mut in_memory = 0;
    for seed in seeds("PROPERTY_SEEDS", 6).map(|seed| seed + 4_000_000) {
        println!("seed {seed}");
        let mut machine = Machine::start(seed).await;
        let maintainer = machine.t.another_session().await;
        for step in 0..8 {
            maintainer.run(&format!("SET index.auto_refresh = '{}'", if step < 5 { "off" } else { "2ms" })).await;
            let file = machine.dice.pick(&machine.files);
            match machine.dice.rng.random_range(0..4) {
                0 if machine.files.len() > 1 => {
                    machine.t.remove(&file).await;
                    machine.files.retain(|other| *other != file);
                }
                1 => machine.fill(&file).await,
                _ => machine.add_file().await,
            }
            for _ in 0..4 {
                let predicates: Vec<_> =
                    machine.indexes.iter().filter_map(|(_, predicate)| predicate.clone()).collect();
                let query = machine.dice.query(&predicates);
                for _ in 0..5 {
                    let outcome = machine.t.check(&query.shielded).await;
                    in_memory += usize::from(outcome.plan.contains("files_in_memory"));
                    if outcome.indexes.is_empty() {
                        break;
                    }
                }
            }
        }
        let is_current = async || machine.t.get("SHOW INDEXES", "coverage").await.iter().all(|share| share == "1.0");
        eventually("every index is current", is_current).await;
        maintainer.run("SET index.auto_refresh = 'off'").await;
        assert_eq!(machine.t.get("VERIFY INDEXES", "status").await, ["ok"; 3]);
    }
    assert!(in_memory > 10, "only {in_memory} queries used entries in memory");
}
