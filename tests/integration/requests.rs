//! How many requests and round trips a lookup takes on a remote store.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion_index::{CleanMode, CleanPolicy, SessionContextIndexExt};
use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::support::random::events;
use crate::support::{Fault, Fixture, Kind, Request, Session, parquet_bytes, select};

/// Latency without a clock: no request is answered until the runtime has nothing else to do, and
/// then all that are waiting are answered together, as one round trip.
#[derive(Default)]
struct Network {
    waiting: Mutex<Vec<oneshot::Sender<Fault>>>,
    round_trips: AtomicUsize,
}

impl Network {
    fn run(test: impl AsyncFnOnce(Arc<Self>)) {
        let network = Arc::new(Self::default());
        let idle = network.clone();
        let answer = move || {
            let waiting = std::mem::take(&mut *idle.waiting.lock());
            idle.round_trips.fetch_add(usize::from(!waiting.is_empty()), Ordering::Relaxed);
            waiting.into_iter().for_each(|request| request.send(Fault::None).unwrap_or_default());
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .on_thread_park(answer)
            .build()
            .unwrap()
            .block_on(test(network));
    }

    /// The round trips and requests of a query that must use an index.
    async fn measure(self: &Arc<Self>, t: &Fixture, session: &Session, sql: &str) -> (usize, Vec<Request>) {
        self.traffic_of(session, async { assert_eq!(t.check_in(session, sql).await.indexes.len(), 1) }).await
    }

    async fn traffic_of(self: &Arc<Self>, session: &Session, work: impl Future) -> (usize, Vec<Request>) {
        let this = self.clone();
        session.store.intercept(move |_| {
            let (answer, answered) = oneshot::channel();
            this.waiting.lock().push(answer);
            answered.map(Result::unwrap).boxed()
        });
        session.store.take_requests();
        self.round_trips.store(0, Ordering::Relaxed);
        work.await;
        session.store.mend();
        (self.round_trips.load(Ordering::Relaxed), session.store.take_requests())
    }
}

/// Ten files, with a row of each `user_id` in each, and a dictionary too large to be read whole at first.
async fn table() -> Fixture {
    let mut t = Fixture::remote();
    let rows = select("SELECT value AS user_id, md5('' || value) AS trace, value % 50 AS country, value * 0.5 AS amount FROM range(10000)").await;
    let file = parquet_bytes(&rows, WriterProperties::builder().set_compression(Compression::SNAPPY).build());
    for number in 0..10 {
        t.put(&format!("{number}.parquet"), file.clone()).await;
    }
    t.register("STORED AS PARQUET LOCATION '{}'").await;
    t.run("CREATE INDEX i ON t (user_id) INCLUDE (amount) WITH (file_groups = 8)").await;
    t
}

const COVERED: &str = "SELECT amount FROM t WHERE user_id = ";
const FULL: &str = "SELECT * FROM t WHERE user_id = ";

#[test]
fn a_warm_lookup_takes_one_round_trip_if_covered_and_two_if_not() {
    Network::run(async |network| {
        let t = table().await;
        t.run("SET index.mode = 'auto'").await;
        t.run("SET index.max_staleness = '1h'").await;
        for key in 0..40 {
            t.run(&format!("{FULL}{key}")).await;
        }
        let (round_trips, requests) = network.measure(&t, &t, &format!("{COVERED}7777")).await;
        assert!(round_trips == 1 && matches!(&requests[..], [only] if only.is(Kind::Get, "segments")), "{requests:?}");
        assert_eq!(network.measure(&t, &t, &format!("{FULL}5555")).await.0, 2);

        t.run("SET index.max_staleness = '0s'").await;
        let (round_trips, requests) = network.measure(&t, &t, &format!("{COVERED}3333")).await;
        assert_eq!((round_trips, requests.len()), (2, 3), "{requests:?}");
    });
}

#[test]
fn a_lookup_of_a_known_shape_runs_while_its_table_is_listed() {
    Network::run(async |network| {
        let t = table().await;
        t.run("SET index.mode = 'auto'").await;
        for key in 0..60 {
            t.uses_cached_plan(&format!("{COVERED}{key}")).await;
        }
        let lookup = async { assert!(t.uses_cached_plan(&format!("{COVERED}9999")).await) };
        let (round_trips, requests) = network.traffic_of(&t, lookup).await;
        assert_eq!((round_trips, requests.len()), (1, 3), "{requests:?}");
    });
}

/// `docs/reliability.md` quotes these figures.
#[test]
fn a_cold_lookup_takes_a_fixed_number_of_round_trips() {
    Network::run(async |network| {
        let t = table().await;
        let mut figures = Vec::new();
        for query in [COVERED, FULL] {
            let (round_trips, requests) = network.measure(&t, &t.another_session().await, &format!("{query}7")).await;
            figures.push((round_trips, requests.len()));
        }
        assert_eq!(figures, [(3, 4), (7, 54)]);
    });
}

#[tokio::test]
async fn a_thousand_commits_take_no_more_requests_to_open_than_ten() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    t.run("CREATE INDEX i ON t (k)").await;
    let indexes = t.context.table_indexes("t").await.unwrap();
    let mut requests = Vec::new();
    for commits in [10, 1000] {
        for retain in 1..=commits {
            indexes.set_clean_policy(CleanPolicy::KeepLatestCommits(retain), CleanMode::Off).await.unwrap();
        }
        let cold = t.another_session().await;
        cold.store.take_requests();
        assert!(t.check_in(&cold, "SELECT * FROM t WHERE k = 7").await.indexes.contains("i"));
        requests.push(cold.store.take_requests().len());
    }
    assert_eq!(requests[0], requests[1]);
}

#[tokio::test]
async fn a_remote_table_with_no_index_is_asked_about_once() {
    let t = Fixture::remote().with(&[&events(0, 100)]).await;
    for _ in 0..3 {
        t.scans("SELECT * FROM t WHERE k = 7").await;
    }
    assert_eq!(t.store.take_requests().iter().filter(|request| request.path.contains("_indexes")).count(), 1);
}

#[tokio::test]
async fn with_no_cache_every_lookup_is_cold_and_still_right() {
    let t = table().await;
    t.run("SET index.cache_size = '0'").await;
    t.run("SET index.max_staleness = '1h'").await;
    for _ in 0..2 {
        t.store.take_requests();
        t.uses("i", &format!("{FULL}7")).await;
        let requests = t.store.take_requests();
        assert!(
            ["log", "manifests", "seek"]
                .iter()
                .all(|folder| requests.iter().any(|request| request.is(Kind::Get, folder)))
        );
    }
}
