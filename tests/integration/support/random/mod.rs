//! Random rows, indexes and conditions over columns of every ordered type.

mod shapes;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub struct Column {
    pub name: &'static str,
    pub data_type: &'static str,
    /// Texts that cast to the type: its limits, its oddities, and some neighbours.
    pub values: &'static [&'static str],
}

const fn column(name: &'static str, data_type: &'static str, values: &'static [&'static str]) -> Column {
    Column { name, data_type, values }
}

const FLOATS: &[&str] = &["NaN", "-inf", "-1.5", "-0.0", "0.0", "1.0", "1.5", "inf"];
const TEXTS: &[&str] =
    &["", "a", "A", "ab", "ab%", "abc", "ac", "b", "é", "éa", "\u{10ffff}", "a string too long to be inlined"];
const TIMES: &[&str] = &[
    "1969-12-31T23:59:59",
    "1970-01-01T00:00:00",
    "2026-03-29T00:30:00",
    "2026-03-29T12:00:00",
    "2026-03-30T00:00:00",
];

pub const COLUMNS: [Column; 18] = [
    column("i8", "Int8", &["-128", "-127", "-1", "0", "1", "2", "126", "127"]),
    column("i16", "Int16", &["-32768", "-3", "0", "3", "4", "32767"]),
    column("i32", "Int32", &["-2147483648", "0", "1", "2", "3", "4", "5", "2147483647"]),
    column("i64", "Int64", &["-9223372036854775808", "-1", "0", "1", "2", "9007199254740993", "9223372036854775807"]),
    column("u8", "UInt8", &["0", "1", "128", "254", "255"]),
    column("u32", "UInt32", &["0", "1", "2147483648", "4294967295"]),
    column("u64", "UInt64", &["0", "1", "9223372036854775808", "18446744073709551615"]),
    column("f32", "Float32", FLOATS),
    column("f64", "Float64", FLOATS),
    column("d5", "Decimal128(5, 2)", &["-999.99", "-0.01", "0", "0.01", "4", "7.5", "999.99"]),
    column(
        "d50",
        "Decimal256(50, 3)",
        &[
            "-10000000000000000000000000000000000000000000",
            "0",
            "0.001",
            "4",
            "10000000000000000000000000000000000000000000",
        ],
    ),
    column("s", "Utf8", TEXTS),
    column("bin", "Binary", TEXTS),
    column("b", "Boolean", &["false", "true"]),
    column("day", "Date32", &["0001-01-01", "1969-12-31", "1970-01-01", "2026-03-29", "2026-03-30", "9999-12-31"]),
    column("clock", "Time64(Microsecond)", &["00:00:00", "00:00:00.000001", "12:00:00", "23:59:59.999999"]),
    column("ts", "Timestamp(Microsecond, None)", TIMES),
    column("zoned", "Timestamp(Millisecond, Some(\"+02:00\"))", TIMES),
];

/// Keys that are not plain columns, each with the column whose values it is compared with.
const COMPUTED: [(&str, &str); 4] =
    [("lower(s)", "s"), ("i32 % 3", "i32"), ("date_trunc('day', ts)", "ts"), ("tag['a']", "i16")];

/// Conditions that fail on the rows of `kind` 1, which are half of them, each with a form that gives NULL there.
const RISKY: [(&str, &str); 3] = [
    ("CAST(text AS INT) > 2", "TRY_CAST(text AS INT) > 2"),
    ("'ab' ~ pattern", "'ab' ~ nullif(pattern, '(')"),
    ("12 / (1 - kind) > id % 20", "12 / nullif(1 - kind, 0) > id % 20"),
];

/// A query, and the same with conditions that cannot fail. DataFusion heeds a guard in some batches
/// only, so it is the second form that says what the rows are.
pub struct Query {
    pub sql: String,
    pub shielded: String,
}

impl Column {
    pub fn named(name: &str) -> &'static Self {
        COLUMNS.iter().find(|column| column.name == name).unwrap()
    }

    pub fn literal(&self, text: &str) -> String {
        format!("arrow_cast('{text}', '{}')", self.data_type)
    }

    /// The column's value at the position `number`, going round, with NULL after the last.
    pub fn value_at(&self, number: &str) -> String {
        let texts = self.values.iter().map(|text| format!("'{text}'")).join(", ");
        format!("arrow_cast([{texts}, NULL][({number}) % {} + 1], '{}')", self.values.len() + 1, self.data_type)
    }
}

/// An expression to index or compare, and the column whose values suit it.
pub type Subject = (&'static str, &'static Column);

pub struct Dice {
    pub rng: StdRng,
    /// Few, so that conditions and indexes often meet.
    pub subjects: Vec<Subject>,
    /// Off for whole queries: DataFusion's simplifier gets `x NOT IN (1, NULL) AND x IN (…)` wrong.
    pub lists_hold_nulls: bool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let computed = COMPUTED.iter().map(|(expr, column)| (*expr, Column::named(column)));
        let all = COLUMNS.iter().map(|column| (column.name, column)).chain(computed).collect_vec();
        // Going round by the seed brings every subject up in a short run.
        let first = (0..2).map(|offset| all[(2 * seed as usize + offset) % all.len()]);
        let subjects = first.chain(all.choose(&mut rng).copied()).unique_by(|(expr, _)| *expr).collect();
        Self { rng, subjects, lists_hold_nulls: false }
    }

    /// Brings up a float, a dictionary or a nested field far more often than their share.
    pub fn favour_odd_types(&mut self) {
        let odd =
            [("f64", "f64"), ("f32", "f32"), ("word", "s"), ("nested['inner']['x']", "f64"), ("nested['word']", "s")];
        let (expr, column) = self.pick(&odd);
        if self.subjects.iter().all(|(own, _)| *own != expr) {
            self.subjects.push((expr, Column::named(column)));
        }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub fn subject(&mut self) -> Subject {
        *self.subjects.choose(&mut self.rng).unwrap()
    }

    /// A query that gives `count` rows of every column, with the unique `id` counting from `first_id`.
    pub fn rows(&mut self, first_id: u64, count: u64) -> String {
        let mut scrambled =
            || format!("(value * {} + {}) % 10007", self.rng.random_range(1..10007), self.rng.random_range(0..10007));
        let columns =
            COLUMNS.iter().map(|column| format!("{} AS {}", column.value_at(&scrambled()), column.name)).join(", ");
        let tag = Column::named("i16").value_at(&scrambled());
        let word = format!("arrow_cast({}, 'Dictionary(Int16, Utf8)')", Column::named("s").value_at(&scrambled()));
        let float = Column::named("f64").value_at(&scrambled());
        let kind = format!("({}) % 2", scrambled());
        format!(
            "SELECT value AS id, {columns}, named_struct('a', {tag}) AS tag, [value, 1] AS list, {word} AS word, \
             named_struct('word', {word}, 'inner', named_struct('x', {float}, 'n', value)) AS nested, {kind} AS kind, \
             CASE {kind} WHEN 0 THEN '' || (value % 5) ELSE 'five' END AS text, \
             CASE {kind} WHEN 0 THEN ['a', 'c'][value % 2 + 1] ELSE '(' END AS pattern FROM range({first_id}, {})",
            first_id + count
        )
    }

    fn constant(&mut self, column: &Column) -> String {
        let text = self.pick(column.values);
        let is_small_number = text.len() < 7 && text.parse::<f64>().is_ok_and(f64::is_finite);
        match self.rng.random_range(0..20) {
            0 => "NULL".into(),
            // Of another type than the column's, so that coercion takes part.
            1..=6 if is_small_number && column.name != "d50" => text.into(),
            _ => column.literal(text),
        }
    }

    pub fn comparison(&mut self, (expr, column): Subject) -> String {
        let not = self.pick(&["", "", "NOT "]);
        let operator = self.pick(&["=", "=", "=", "<>", "<", "<=", ">", ">="]);
        let constant = self.constant(column);
        match self.rng.random_range(0..12) {
            0 => format!("{constant} {operator} {expr}"),
            1 | 2 => {
                let items = (0..self.rng.random_range(1..7)).map(|_| self.constant(column)).collect_vec();
                let mut items = items.into_iter().map(|item| {
                    if item == "NULL" && !self.lists_hold_nulls { column.literal(column.values[0]) } else { item }
                });
                format!("{expr} {not}IN ({})", items.join(", "))
            }
            3 => format!("{expr} {not}BETWEEN {constant} AND {}", self.constant(column)),
            4 => format!("{expr} IS {not}NULL"),
            5 => format!("({expr} IS {not}DISTINCT FROM {constant})"),
            6 | 7 if column.name == "s" => {
                format!("{expr} {not}LIKE '{}'", self.pick(&["a%", "ab%", "é%", "%", "a_", "%b", "ab", "ab\\%"]))
            }
            6 if column.name == "b" => format!("{not}{expr}"),
            _ => format!("{expr} {operator} {constant}"),
        }
    }

    pub fn condition(&mut self, depth: u32) -> String {
        match if depth == 0 { 9 } else { self.rng.random_range(0..10) } {
            0..=2 => format!("({} AND {})", self.condition(depth - 1), self.condition(depth - 1)),
            3..=5 => format!("({} OR {})", self.condition(depth - 1), self.condition(depth - 1)),
            6 => format!("NOT ({})", self.condition(depth - 1)),
            7 => format!(
                "(({}) IS {})",
                self.condition(depth - 1),
                self.pick(&["TRUE", "NOT TRUE", "FALSE", "NOT FALSE", "UNKNOWN", "NOT UNKNOWN"])
            ),
            _ => {
                let subject = self.subject();
                self.comparison(subject)
            }
        }
    }

    /// An index of any layout, and its predicate.
    pub fn index(&mut self, name: &str) -> (String, Option<String>) {
        let (local, using, options) = self.pick(&[
            ("", "", ""),
            ("", "", "WITH (file_groups = 4)"),
            ("", "", "WITH (version = 'V1', file_groups = 3)"),
            ("", "USING BTREE", "WITH (file_groups = 3)"),
            ("LOCAL", "", "WITH (seek_map = false)"),
        ]);
        let keys = (0..self.rng.random_range(1..3)).map(|_| self.subject().0).unique().collect_vec();
        let keys = keys.iter().map(|key| format!("{key}{}", self.pick(&["", "", " DESC"]))).join(", ");
        let include = self.pick(&[
            "",
            "INCLUDE (id)",
            "INCLUDE (id, s, list)",
            "INCLUDE (tag, f64, id)",
            "INCLUDE (nested, text, pattern, id)",
        ]);
        let predicate = self.chance(0.4).then(|| self.condition(1));
        let filter = predicate.as_ref().map_or(String::new(), |predicate| format!("WHERE {predicate}"));
        (format!("CREATE {local} INDEX {name} ON t {using} ({keys}) {include} {options} {filter}"), predicate)
    }

    /// A query of any shape. It often repeats one of `predicates`.
    pub fn query(&mut self, predicates: &[String]) -> Query {
        const HOLE: &str = "<guarded>";
        let extra = self.chance(0.25).then_some(HOLE);
        let sql = self.query_with(predicates, extra);
        let (risky, total) = self.pick(&RISKY);
        let guard = self.pick(&["kind = 0 AND {}", "kind = (SELECT 0) AND {}", "(kind = 1 OR {})", "{} AND kind < 1"]);
        let fill = |risky: &str| sql.replace(HOLE, &guard.replace("{}", risky));
        Query { sql: fill(risky), shielded: fill(total) }
    }

    fn query_with(&mut self, predicates: &[String], extra: Option<&str>) -> String {
        let (subject, depth) = (self.subject(), self.rng.random_range(0..3));
        let (key, column) = subject;
        let mut filter = if self.chance(0.5) { self.comparison(subject) } else { self.condition(depth) };
        if self.chance(0.2) {
            filter = self.wrapped(subject).unwrap_or(filter);
        }
        if !predicates.is_empty() && self.chance(0.5) {
            filter = format!("({filter}) AND ({})", self.pick(predicates));
        }
        if let Some(extra) = extra {
            filter = format!("({filter}) AND {extra}");
        }
        let columns = self.pick(&["*", "id", "id, s, list", key, "id, nested['inner']['n']", "word, nested"]);
        match self.rng.random_range(0..24) {
            15..=17 => self.join(subject, &filter),
            18 | 19 => {
                format!("SELECT id FROM t WHERE ({}) AND ({})", self.any_of(subject), self.pick(&[&filter, "true"]))
            }
            20 => self.page(subject),
            21..=23 => self.first_rows(subject, &filter),
            10 => format!("SELECT min({key}), max({key}) FROM t WHERE {filter}"),
            11 => {
                let (operator, bound) = (self.pick(&["=", ">", ">=", "<"]), self.pick(&["min", "max"]));
                let other = self.comparison(subject);
                format!(
                    "SELECT id FROM t WHERE ({filter}) AND {key} {operator} (SELECT {bound}({key}) FROM t WHERE {other})"
                )
            }
            12 => {
                let other = self.comparison(subject);
                format!(
                    "SELECT (SELECT count(*) FROM t WHERE {filter}) AS a, (SELECT count(*) FROM t WHERE {other}) AS b"
                )
            }
            13 => format!("SELECT id FROM t WHERE ({filter}) AND CAST(i64 AS BIGINT[]) IS NOT NULL"),
            0 => format!("SELECT count(*), min(id) FROM t WHERE {filter}"),
            1 | 14 => {
                let order = self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
                let filter = self.pick(&[&filter, "true"]);
                format!("SELECT id FROM t WHERE {filter} ORDER BY {key} {order}, id LIMIT {}", self.pick(&[1, 7, 200]))
            }
            2 => format!("SELECT count(*) FROM (SELECT {columns} FROM t WHERE {filter} LIMIT 9)"),
            3 => {
                let probes = self.probes(column);
                match self.rng.random_range(0..3) {
                    0 => format!("SELECT id FROM t WHERE {key} IN ({probes})"),
                    1 => format!("SELECT id FROM t WHERE {key} = ({probes} WHERE value = 1)"),
                    _ => {
                        format!("SELECT id, probe FROM ({probes}) {} JOIN t ON {key} = probe", self.pick(&["", "LEFT"]))
                    }
                }
            }
            4 if self.chance(0.5) => {
                let [a, b] = [0, 1].map(|_| column.value_at(&self.rng.random_range(0..20).to_string()));
                format!(
                    "SELECT id FROM t WHERE struct({key}, id % 2) IN (struct({a}, 0), struct({b}, 1), struct({b}, 0))"
                )
            }
            // With no limit, so the keys may tie.
            5 | 6 => {
                let order = self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
                format!("SELECT {columns} FROM t WHERE {filter} ORDER BY {key} {order}")
            }
            _ => format!("SELECT {columns} FROM t WHERE {filter}"),
        }
    }
}

/// Rows with the ids `first..end`: `k` repeats every 100, and `status` is 'error' for a tenth.
pub fn events(first: u64, end: u64) -> String {
    format!(
        "SELECT value AS id, value % 100 AS k, 'v' || value AS v, \
         CASE WHEN value % 1000 < 100 THEN 'error' ELSE 'ok' END AS status FROM range({first}, {end})"
    )
}
