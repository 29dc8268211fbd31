//! Random queries that reach an index the long way round.

use rand::Rng;

use super::{Column, Dice, Subject};

/// A small table that matches three in four of the rows of `t`, some of them twice.
const SIDES: &str = "(SELECT value % 3 AS side, value AS label FROM range(4))";

impl Dice {
    /// A test of the subject in a wrapper that keeps order, or nearly does.
    pub(super) fn wrapped(&mut self, (expr, column): Subject) -> Option<String> {
        let wrappers: &[&str] = match column.name {
            "ts" | "zoned" => {
                &["CAST({} AS DATE)", "date_trunc('day', {})", "date_trunc('month', {})", "({} - INTERVAL '1 day')"]
            }
            "f32" | "f64" => &["floor({})", "({} * -2)", "({} + 0.5)", "CAST({} AS DOUBLE)", "TRY_CAST({} AS INT)"],
            "i8" | "i16" | "i32" | "i64" | "u8" | "u32" => &[
                "({} + 1)",
                "(3 - {})",
                "({} * 2)",
                "({} / 2)",
                "coalesce({}, 1)",
                "nullif({}, 1)",
                "CAST({} AS DOUBLE)",
            ],
            "d5" => &["({} * 3)", "(1 - {})", "({} / 7)"],
            "s" => &["left({}, 1)", "substr({}, 1, 2)"],
            _ => return None,
        };
        let (wrapper, operator) = (self.pick(wrappers), self.pick(&["=", "=", "<", "<=", ">", ">="]));
        let value = column.literal(self.pick(column.values));
        Some(format!("{} {operator} {}", wrapper.replace("{}", expr), wrapper.replace("{}", &value)))
    }

    /// Two rows of a column `probe`, of which one may be NULL.
    pub(super) fn probes(&mut self, column: &Column) -> String {
        let value = column.value_at(&format!("value + {}", self.rng.random_range(0..20)));
        format!("SELECT {value} AS probe FROM range(2)")
    }

    /// Keys that must pass another join, a union, a group or a window.
    pub(super) fn join(&mut self, (key, column): Subject, filter: &str) -> String {
        let (probes, filter) = (self.probes(column), self.pick(&[filter, "true"]));
        let rows = format!("SELECT id, {key} AS key FROM t WHERE {filter}");
        let join = self.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        let facts = match self.rng.random_range(0..7) {
            0 | 1 => format!("SELECT id, key FROM ({rows}) {join} {SIDES} ON side = id % 4"),
            2 => format!("SELECT id, key FROM {SIDES} {join} ({rows}) ON side = id % 4"),
            3 => format!("({rows}) UNION ALL SELECT -id, {key} FROM t"),
            4 => format!("SELECT max(id) AS id, key FROM ({rows}) GROUP BY key, id % 2"),
            5 => {
                let partition = self.pick(&["key", "id % 2"]);
                format!("SELECT sum(id) OVER (PARTITION BY {partition}) AS id, key FROM ({rows})")
            }
            _ => rows,
        };
        let (not, operator) = (self.pick(&["", "", "NOT"]), self.pick(&["=", "=", "=", "IS NOT DISTINCT FROM", "<"]));
        let join = self.pick(&["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        match self.rng.random_range(0..6) {
            0 | 1 => format!("SELECT id, probe FROM ({facts}) {join} ({probes}) ON key {operator} probe"),
            2 => format!("SELECT id, probe FROM ({probes}) {join} ({facts}) ON key {operator} probe"),
            3 => format!("SELECT id FROM ({facts}) WHERE key {not} IN ({probes})"),
            4 => format!("SELECT probe FROM ({probes}) WHERE probe {not} IN (SELECT key FROM ({facts}))"),
            _ => format!("SELECT probe FROM ({probes}) WHERE {not} EXISTS (SELECT 1 FROM ({facts}) WHERE key = probe)"),
        }
    }

    /// An OR that is not written as one, or whose values come at run time.
    pub(super) fn any_of(&mut self, (key, column): Subject) -> String {
        let (other, probes) = (self.subject(), self.probes(column));
        let (own, other) = (self.comparison((key, column)), self.comparison(other));
        match self.rng.random_range(0..6) {
            0 => format!("{other} OR {key} = ({probes} WHERE value = 1)"),
            1 => format!("{other} OR {key} IN ({probes})"),
            2 => format!("{other} OR {key} NOT IN ({probes})"),
            3 => format!("CASE WHEN id % 2 = 0 THEN {own} ELSE {other} END"),
            4 => format!("true IN ({own}, {other})"),
            _ => format!("coalesce({own}, {other})"),
        }
    }

    /// A page of rows after a known one.
    pub(super) fn page(&mut self, (first, column): Subject) -> String {
        let (second, other) = self.subject();
        let [a, b] = [column, other].map(|own| own.value_at(&self.rng.random_range(0..20).to_string()));
        let operator = self.pick(&["<", "<=", ">", ">="]);
        let order = self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
        let then = if second == first { String::new() } else { format!("{second} {order},") };
        format!(
            "SELECT id FROM t WHERE struct({first}, {second}) {operator} struct({a}, {b}) \
             ORDER BY {first} {order}, {then} id LIMIT 20"
        )
    }

    /// An ordered read that ends by something other than a count of entries.
    pub(super) fn first_rows(&mut self, (key, _): Subject, filter: &str) -> String {
        let order = self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
        let (limit, filter) = (self.pick(&[1, 3, 50]), self.pick(&[filter, "true", "id % 7 = 0"]));
        let rows = format!("(SELECT id, {key} AS key FROM t WHERE {filter})");
        let join = self.pick(&["LEFT JOIN", "LEFT JOIN", "JOIN", "FULL JOIN"]);
        match self.rng.random_range(0..5) {
            0 => format!("SELECT {}(key) FROM {rows}", self.pick(&["min", "max"])),
            1 => format!("SELECT DISTINCT key, id % 2 FROM {rows} ORDER BY key {order}, 2 LIMIT {limit}"),
            2 => format!("SELECT count(*), sum(id) FROM {rows} GROUP BY key ORDER BY key {order} LIMIT {limit}"),
            3 => format!("SELECT id FROM {rows} ORDER BY key {order}, id LIMIT {limit} OFFSET 2"),
            _ => format!(
                "SELECT id, label FROM {rows} {join} {SIDES} ON side = id % 4 ORDER BY key {order}, label, id LIMIT {limit}"
            ),
        }
    }
}
