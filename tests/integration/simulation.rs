//! Writers, maintenance loops, a reader and a cleaner over a store that reorders, fails and crashes them, all from one seed.
//!
//! Every request waits at a gate. Once each live actor is waiting, the seed picks one request to let
//! through, and its fate. `SIMULATION_SEEDS` and `FIRST_SEED` choose the seeds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion_index::SessionContextIndexExt;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::random::events;
use crate::support::{Fault, Fixture, Outcome, Request, Session, rows_of, seeds};

const ACTORS: usize = 5;
const ROUNDS: u64 = 4;
const LOOKUP: &str = "SELECT id, v FROM t WHERE k = 7";
const PURGE: &str = "CALL purge('t')";
/// Stands for one round of the maintenance loop.
const MAINTAIN: &str = "maintain";
/// Enough for the reader to index a new file in memory, while the others change and refresh the table.
const LOOKUPS_PER_ROUND: usize = 5;
const IN_MEMORY: &str = "a lookup in memory";
const KEYS: [&str; 4] = [
    "(k) INCLUDE (id, v)",
    "USING BTREE (v) WITH (file_groups = 2)",
    "USING NGRAM (v)",
    "USING INVERTED ([v, status])",
];

#[derive(Default)]
struct Actor {
    is_running: bool,
    has_crashed: bool,
    /// How much likelier it is to be picked. An uneven draw leaves some actors far behind.
    speed: u32,
    waiting: VecDeque<(Request, oneshot::Sender<Fault>)>,
}

struct Gate {
    rng: StdRng,
    fault_rate: f64,
    actors: [Actor; ACTORS],
    /// What happened, without the files' random names.
    trace: Vec<String>,
}

impl Gate {
    fn let_one_through(&mut self) {
        for actor in &mut self.actors {
            actor.waiting.retain(|(_, answer)| !answer.is_canceled());
        }
        // An actor that runs and has no request out is backing off, and will be here soon.
        let ready = (0..ACTORS).filter(|&actor| !self.actors[actor].waiting.is_empty()).collect_vec();
        // Between rounds, the reader's work in the background stays where it is.
        let is_between_rounds = !self.actors.iter().any(|actor| actor.is_running);
        if is_between_rounds
            || ready.is_empty()
            || self.actors.iter().any(|actor| actor.is_running && actor.waiting.is_empty())
        {
            return;
        }
        let number = *ready.choose_weighted(&mut self.rng, |&actor| self.actors[actor].speed).unwrap();
        let actor = &mut self.actors[number];
        let (request, answer) = actor.waiting.pop_front().unwrap();
        let fault = match self.rng.random_bool(self.fault_rate) {
            _ if actor.has_crashed => Fault::Fail,
            false => Fault::None,
            true => {
                actor.has_crashed = self.rng.random_bool(0.3);
                *[Fault::Fail, Fault::LoseReply, Fault::CollideWithRetry].choose(&mut self.rng).unwrap()
            }
        };
        self.trace.push(format!("{number} {:?} {} {fault:?}", request.kind, request.path.split('/').take(3).join("/")));
        answer.send(fault).unwrap();
    }
}

struct Simulation {
    t: Fixture,
    gate: Arc<Mutex<Gate>>,
    rng: StdRng,
    sessions: Vec<Session>,
    /// Each index or savepoint whose last statement was acknowledged, and whether it must exist.
    promised: BTreeMap<String, bool>,
    acknowledged_commits: BTreeSet<String>,
    /// What each value of `v` begins with, by file.
    marks: BTreeMap<String, String>,
    /// Those of the files that are gone.
    gone_marks: Vec<String>,
    /// The answer to [`LOOKUP`] in this round.
    expected: Vec<String>,
}

impl Simulation {
    async fn session(&self, actor: usize) -> Session {
        let (session, gate) = (self.t.session_with_partitions(1).await, self.gate.clone());
        session.store.intercept(move |request| {
            let (answer, answered) = oneshot::channel();
            gate.lock().actors[actor].waiting.push_back((request.clone(), answer));
            answered.map(Result::unwrap).boxed()
        });
        session
    }

    /// A writer's statement, with the name that it makes or removes.
    fn statement(&mut self, round: u64, actor: usize) -> (String, Option<(String, bool)>) {
        let new = format!("n{round}_{actor}");
        let old = self
            .promised
            .iter()
            .find(|(name, exists)| **exists && name.ends_with(&actor.to_string()))
            .map(|(name, _)| name.clone());
        match (self.rng.random_range(0..17), old) {
            (0 | 6, _) => {
                (format!("CREATE INDEX {new} ON t {}", KEYS.choose(&mut self.rng).unwrap()), Some((new, true)))
            }
            (1, _) => (format!("CALL create_savepoint('t', 's{new}')"), Some((format!("s{new}"), true))),
            (2, Some(old)) if old.starts_with('s') => {
                (format!("CALL drop_savepoint('t', '{old}')"), Some((old, false)))
            }
            (2, Some(old)) => (format!("DROP INDEX {old} ON t"), Some((old, false))),
            (3, _) => ("OPTIMIZE INDEX i ON t".into(), None),
            (4, _) => (format!("ALTER INDEX i ON t SET (file_groups = {})", self.rng.random_range(1..4)), None),
            (5, _) => ("REFRESH INDEX i ON t FULL".into(), None),
            (7 | 8, _) => (PURGE.into(), None),
            (9, _) => ("OPTIMIZE INDEXES ON t".into(), None),
            (10 | 11, _) => ("REFRESH INDEXES ON t".into(), None),
            (12 | 13, _) => (MAINTAIN.into(), None),
            (14, _) => {
                let included = ["v", "id", "status"].choose(&mut self.rng).unwrap();
                (format!("CREATE OR REPLACE INDEX i ON t (k) INCLUDE ({included})"), None)
            }
            _ => ("REFRESH INDEX i ON t".into(), None),
        }
    }

    /// Removes a file, copies it over itself, or writes it.
    async fn change_a_file(&mut self, round: u64) {
        let (file, first) = (format!("{}.parquet", self.rng.random_range(1..4)), self.rng.random_range(0..10_000));
        match (self.rng.random_range(0..4), self.marks.contains_key(&file)) {
            (0, true) => {
                self.t.remove(&file).await;
                self.gone_marks.extend(self.marks.remove(&file));
            }
            (1, true) => self.t.put(&file, self.t.bytes(&file).await).await,
            _ => {
                let mark = format!("q{round}zj");
                let rows = format!("SELECT id, k, '{mark}' || v AS v, status FROM ({})", events(first, first + 150));
                self.t.write(&file, &rows).await;
                self.gone_marks.extend(self.marks.insert(file, mark));
            }
        }
    }

    async fn act(&self, session: &Session, sql: &str) -> Result<Vec<RecordBatch>> {
        match sql {
            MAINTAIN => {
                let indexes = session.context.table_indexes("t").await?;
                indexes.maintain_in_background(Duration::MAX, Duration::ZERO).stop().await;
            }
            LOOKUP => {
                for _ in 0..LOOKUPS_PER_ROUND {
                    let outcome = Outcome::of(session.context.sql(LOOKUP).await?).await?;
                    assert_eq!(outcome.rows.into_iter().sorted().collect_vec(), self.expected);
                    self.gate.lock().trace.extend(outcome.plan.contains("files_in_memory").then(|| IN_MEMORY.into()));
                }
            }
            _ => return session.try_run(sql).await,
        }
        Ok(Vec::new())
    }

    async fn round(&mut self, round: u64) {
        self.change_a_file(round).await;
        self.expected = self.t.expected(LOOKUP).await;
        let mut statements = (0..ACTORS - 2).map(|actor| self.statement(round, actor)).collect_vec();
        let purges = statements.iter().any(|(sql, _)| sql == PURGE);
        statements.extend(["CALL clean('t', retain => 1)", LOOKUP].map(|sql| (sql.into(), None)));
        for actor in &mut self.gate.lock().actors {
            (actor.is_running, actor.speed) = (true, *[1, 10, 10, 100].choose(&mut self.rng).unwrap());
        }
        let act = async |(actor, (sql, _)): (usize, &(String, _))| {
            let outcome = self.act(&self.sessions[actor], sql).await;
            self.gate.lock().actors[actor].is_running = false;
            outcome
        };
        let outcomes = join_all(statements.iter().enumerate().map(act)).await;

        for (actor, ((sql, promise), outcome)) in statements.into_iter().zip(outcomes).enumerate() {
            if let Some((name, _)) = &promise {
                self.promised.remove(name);
            }
            match outcome {
                Ok(_) if sql == LOOKUP || sql == MAINTAIN => {}
                Ok(batches) => {
                    self.promised.extend(promise);
                    let commit = rows_of(&batches)[0].rsplit('|').next().unwrap().to_owned();
                    assert!(
                        commit == "NULL" || self.acknowledged_commits.insert(commit),
                        "{sql}: a commit was acknowledged twice"
                    );
                    for mark in self.gone_marks.iter().filter(|_| sql == PURGE) {
                        assert_eq!(self.t.index_files_with(mark).await, [""; 0], "{mark}");
                    }
                    if sql.starts_with("REFRESH") {
                        assert_eq!(
                            self.t.get("SHOW INDEXES FROM t", "index_name, coverage").await[0],
                            "i|1.0",
                            "{sql}"
                        );
                    }
                }
                // Another actor has dropped it meanwhile.
                Err(error) if sql.contains("INDEXES") && error.to_string().contains("no index named n") => {}
                Err(error) if purges && error.to_string().contains("no savepoint named") => {}
                Err(error) => assert!(
                    ["injected", "retry the statement"].iter().any(|cause| error.to_string().contains(cause)),
                    "{sql}: {error}"
                ),
            }
            if std::mem::take(&mut self.gate.lock().actors[actor].has_crashed) {
                self.sessions[actor] = self.session(actor).await;
            }
        }
        if purges {
            self.promised.retain(|name, must_exist| !(name.starts_with('s') && *must_exist));
        }
        self.check().await;
    }

    async fn check(&self) {
        assert_eq!(self.t.check(LOOKUP).await.indexes.len(), 1);
        let indexes = self.t.get("SHOW INDEXES FROM t", "index_name").await;
        for index in &indexes {
            assert_eq!(self.t.get(&format!("VERIFY INDEX {index} ON t"), "status, detail").await, ["ok|"], "{index}");
        }
        let savepoints = self.t.run("SELECT savepoints FROM index_commits('t')").await.join(", ");
        for (name, must_exist) in &self.promised {
            assert_eq!(indexes.contains(name) || savepoints.split(", ").contains(name.as_str()), *must_exist, "{name}");
        }
    }
}

/// Returns the trace.
fn simulate(seed: u64) -> Vec<String> {
    println!("seed {seed}");
    let fault_rate = [0.0, 0.01, 0.03, 0.1][seed as usize % 4];
    let gate = Arc::new(Mutex::new(Gate {
        rng: StdRng::seed_from_u64(seed),
        fault_rate,
        actors: Default::default(),
        trace: Vec::new(),
    }));
    let idle = gate.clone();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().on_thread_park(move || idle.lock().let_one_through()).build().unwrap().block_on(async {
        let t = Fixture::remote().with(&[&events(0, 150)]).await;
        t.run("CREATE INDEX i ON t (k) WITH (file_groups = 2)").await;
        t.run("CALL set_clean_policy('t', retain => 2)").await;
        let (rng, gate) = (StdRng::seed_from_u64(!seed), gate.clone());
        let mut simulation = Simulation {
            t,
            gate,
            rng,
            sessions: Vec::new(),
            promised: BTreeMap::new(),
            acknowledged_commits: BTreeSet::new(),
            marks: BTreeMap::new(),
            gone_marks: Vec::new(),
            expected: Vec::new(),
        };
        simulation.sessions = join_all((0..ACTORS).map(|actor| simulation.session(actor))).await;
        for round in 0..ROUNDS {
            simulation.round(round).await;
        }
    });
    std::mem::take(&mut gate.lock().trace)
}

#[test]
fn answers_stay_right_and_no_acknowledged_commit_is_lost() {
    let seeds = seeds("SIMULATION_SEEDS", 12);
    // A thread for each half, since a simulation mostly waits on one.
    std::thread::scope(|scope| {
        for half in 0..2 {
            let seeds = seeds.clone().skip(half).step_by(2);
            // Faults can cut one seed short, so it is the average that shows that work was done.
            let least = 100 * seeds.clone().count();
            scope.spawn(move || {
                let traces = seeds.flat_map(simulate).collect_vec();
                assert!(traces.len() >= least && traces.iter().any(|step| step == IN_MEMORY));
            });
        }
    });
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    for seed in 0..4 {
        assert_eq!(simulate(seed), simulate(seed));
    }
}
